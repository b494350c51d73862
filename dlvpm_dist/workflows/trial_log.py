"""Telling the user, and MLflow, about a sweep's trials."""

from typing import Any

from dlvpm_dist.tracking.names import trial_metrics
from dlvpm_dist.training.worker import Record
from dlvpm_dist.tuning.ledger import Summary
from dlvpm_dist.workflows.session import Session
from dlvpm_dist.workflows.terminal import say, show_table

_MOST_TRIALS_SHOWN = 20
_MLFLOW_STATUS = {"finished": "FINISHED", "stopped early": "KILLED", "failed": "FAILED"}


class TrialLog:
    """Each trial as a line on the terminal, and as a child of the session's MLflow run."""

    def __init__(self, session: Session, settings: dict[str, dict[str, Any]]) -> None:
        self.tracker, self.parent, self.settings = session.tracker, session.name, settings
        self.started: set[str] = set()

    def record(self, name: str, record: Record) -> None:
        if name not in self.started:
            self.started.add(name)
            self.tracker.start(name, self.parent, f"{name}: {_in_brief(self.settings[name])}")
            self.tracker.describe(name, self.settings[name], {})
        self.tracker.metrics(
            name, trial_metrics(record), record.get("epoch", 0) + (record["phase"] == "outcome")
        )

    def end(self, summary: Summary) -> None:
        name, score = summary["name"], summary["score"]
        news = summary["error"] or (
            "no score" if score is None else f"validation score {score:.3f}"
        )
        brief = _in_brief(summary["settings"])
        say(f"{name} of {len(self.settings)} ({brief}) {summary['status']}: {news}")
        tags = {"outcome": summary["status"]} | (
            {"error": summary["error"]} if summary["error"] else {}
        )
        self.tracker.describe(name, {}, tags)
        self.tracker.end(name, _MLFLOW_STATUS[summary["status"]])

    def crown(self, best: Summary) -> None:
        name, brief = best["name"], _in_brief(best["settings"])
        self.tracker.describe(name, {}, {"mlflow.runName": f"BEST {name}: {brief}"})
        note = f"Best: {name} ({brief}), with a validation score of {best['score']:.3f}."
        chosen = {f"best.{key}": value for key, value in best["settings"].items()}
        self.tracker.describe(self.parent, chosen, {"mlflow.note.content": note})
        self.tracker.metrics(self.parent, {"validation/score": best["score"]})


def _in_brief(settings: dict[str, Any]) -> str:
    short = (
        key.removeprefix("train.").removeprefix("model.").removeprefix("views.") for key in settings
    )
    return ", ".join(f"{key} {value}" for key, value in zip(short, settings.values(), strict=True))


def show_trials(results: dict[str, Any]) -> None:
    trials = sorted(
        results["trials"], key=lambda t: (t["name"] != results["best"], -(t["score"] or -1))
    )
    rows = [
        [
            t["name"],
            *map(str, t["settings"].values()),
            t["status"],
            "" if t["score"] is None else f"{t['score']:.3f}",
        ]
        for t in trials[:_MOST_TRIALS_SHOWN]
    ]
    say("\nTrials, the best first. It is refitted on all training patients.")
    show_table(["trial", *trials[0]["settings"], "outcome", "validation score"], rows)
    say()
