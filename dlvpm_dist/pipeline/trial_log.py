"""Telling the user, and MLflow, about a sweep's trials."""

from typing import Any

from dlvpm_dist.console.messages import say
from dlvpm_dist.tracking.names import record_metrics
from dlvpm_dist.tracking.tracker import Tracker
from dlvpm_dist.training.worker import Record
from dlvpm_dist.tuning.search import Summary

_FIGURES = ("bits", "foscttm", "score")
_MLFLOW_STATUS = {"finished": "FINISHED", "stopped early": "KILLED", "failed": "FAILED"}


class TrialLog:
    """Each trial as a line on the terminal, and as a child of the job's MLflow run."""

    def __init__(self, tracker: Tracker, n_trials: int) -> None:
        self.tracker, self.n_trials = tracker, n_trials
        self.epochs: dict[str, int] = {}

    def record(self, name: str, settings: dict[str, Any], record: Record) -> None:
        if name not in self.epochs:
            self.tracker.start(name, f"{name}: {_in_brief(settings)}")
            self.tracker.describe(settings, {}, name)
        # One step on, so that the delivered model ends the curves.
        step = self.epochs.get(name, 0) + 1 if record["phase"] == "outcome" else record["epoch"]
        self.epochs[name] = step
        self.tracker.metrics(record_metrics(record), step, name)

    def end(self, summary: Summary) -> None:
        name, bits = summary["name"], summary["bits"]
        news = summary["error"] or (
            "no score" if bits is None else f"{bits:.2f} bits in validation"
        )
        brief = _in_brief(summary["settings"])
        say(f"{name} of {self.n_trials} ({brief}) {summary['status']}: {news}")
        tags = {"outcome": summary["status"], "error": summary["error"]}
        tags["mlflow.runName"] = _title(summary)
        self.tracker.describe({}, {key: text for key, text in tags.items() if text}, name)
        self.tracker.end(name, _MLFLOW_STATUS[summary["status"]])

    def log_best(self, best: Summary) -> None:
        name, brief = best["name"], _in_brief(best["settings"])
        self.tracker.describe({}, {"mlflow.runName": f"BEST {_title(best)}"}, name)
        note = f"Best: {name} ({brief}), with {best['bits']:.2f} bits in validation."
        chosen = {f"best.{key}": value for key, value in best["settings"].items()}
        self.tracker.describe(chosen, {"mlflow.note.content": note})
        self.tracker.metrics({f"validation/{key}": best[key] for key in _FIGURES})


def _title(summary: Summary) -> str:
    """Name a trial's run so that any dashboard shows its score and settings."""
    result = summary["status"] if summary["bits"] is None else f"{summary['bits']:.2f} bits"
    return f"{summary['name']}: {result}, {_in_brief(summary['settings'])}"


def _in_brief(settings: dict[str, Any]) -> str:
    short = (
        key.removeprefix("train.").removeprefix("model.").removeprefix("views.") for key in settings
    )
    return ", ".join(f"{key} {value}" for key, value in zip(short, settings.values(), strict=True))
