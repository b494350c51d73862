"""Telling the user, and MLflow, about a sweep's trials."""

from typing import Any

from dlvpm_dist.tracking.names import record_metrics
from dlvpm_dist.training.worker import Record
from dlvpm_dist.tuning.ledger import Summary, standing
from dlvpm_dist.workflows.session import Session
from dlvpm_dist.workflows.terminal import figure, say, show_table

_MOST_TRIALS_SHOWN = 20
_FIGURES = ("bits", "foscttm", "score")
_MLFLOW_STATUS = {"finished": "FINISHED", "stopped early": "KILLED", "failed": "FAILED"}


class TrialLog:
    """Each trial as a line on the terminal, and as a child of the session's MLflow run."""

    def __init__(self, session: Session, settings: dict[str, dict[str, Any]]) -> None:
        self.tracker, self.parent, self.settings = session.tracker, session.name, settings
        self.epochs: dict[str, int] = {}

    def record(self, name: str, record: Record) -> None:
        if name not in self.epochs:
            self.tracker.start(name, self.parent, f"{name}: {_in_brief(self.settings[name])}")
            self.tracker.describe(name, self.settings[name], {})
        # One step on, so that the delivered model ends the curves.
        step = self.epochs.get(name, 0) + 1 if record["phase"] == "outcome" else record["epoch"]
        self.epochs[name] = step
        self.tracker.metrics(name, record_metrics(record), step)

    def end(self, summary: Summary) -> None:
        name, bits = summary["name"], summary["bits"]
        news = summary["error"] or (
            "no score" if bits is None else f"{bits:.2f} bits in validation"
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
        note = f"Best: {name} ({brief}), with {best['bits']:.2f} bits in validation."
        chosen = {f"best.{key}": value for key, value in best["settings"].items()}
        self.tracker.describe(self.parent, chosen, {"mlflow.note.content": note})
        self.tracker.metrics(self.parent, {f"validation/{key}": best[key] for key in _FIGURES})


def _in_brief(settings: dict[str, Any]) -> str:
    short = (
        key.removeprefix("train.").removeprefix("model.").removeprefix("views.") for key in settings
    )
    return ", ".join(f"{key} {value}" for key, value in zip(short, settings.values(), strict=True))


def show_trials(results: dict[str, Any]) -> None:
    trials = sorted(
        results["trials"], key=lambda t: (t["name"] == results["best"], standing(t)), reverse=True
    )
    rows = [
        [t["name"], *map(str, t["settings"].values()), t["status"]]
        + [figure(t.get(key), key) for key in ("trained_bits", *_FIGURES)]
        for t in trials[:_MOST_TRIALS_SHOWN]
    ]
    say("\nTrials in validation, the best first. It is refitted on all training samples.")
    figures = ["the network's bits", "bits", "FOSCTTM", "correlation"]
    show_table(["trial", *trials[0]["settings"], "outcome", *figures], rows)
    say()
