"""What has become of each trial, kept in files so that an interrupted sweep resumes."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from dlvpm_dist import storage
from dlvpm_dist.training.worker import Record
from dlvpm_dist.tuning.halving import Halving

Summary = dict[str, Any]


def standing(summary: Summary) -> tuple[bool, float, float]:
    """How trials rank. Those that deliver their linear start tie, and their networks decide."""
    bits, trained = (summary.get(key) or -math.inf for key in ("bits", "trained_bits"))
    return summary["status"] == "finished", bits, trained


class Ledger:
    def __init__(
        self,
        folder: str,
        settings: Mapping[str, dict[str, Any]],
        asha: bool,
        on_record: Callable[[str, Record], None],
        on_end: Callable[[Summary], None],
    ) -> None:
        """The callbacks also hear of the trials that ended before an interruption."""
        self.folder, self.settings = folder, settings
        self.on_record, self.on_end = on_record, on_end
        self.halving = Halving() if asha else None
        self.ended: dict[str, Summary] = {}
        self._history: dict[str, list[Record]] = {name: [] for name in settings}
        for name in settings:
            if storage.exists(self._location(name)):
                saved = storage.read_json(self._location(name))
                for record in saved["history"]:
                    self._is_promising(name, record)
                self._end(saved["summary"])

    def note(self, name: str, record: Record) -> None:
        """Take a trial's record. If the trial is then among those `ended`, it should stop."""
        if name in self.ended:
            return
        promising = self._is_promising(name, record)
        if record["phase"] == "outcome":
            self._close(name, "failed" if "error" in record else "finished", record)
        elif not promising:
            self._close(name, "stopped early", record)

    @property
    def best(self) -> Summary | None:
        scored = [summary for summary in self.summaries if summary["bits"] is not None]
        return max(scored, key=standing, default=None)

    @property
    def summaries(self) -> list[Summary]:
        return [self.ended[name] for name in self.settings if name in self.ended]

    def _location(self, name: str) -> str:
        return storage.join(self.folder, f"{name.replace(' ', '_')}.json")

    def _is_promising(self, name: str, record: Record) -> bool:
        self._history[name].append(record)
        self.on_record(name, record)
        return (
            record["phase"] == "outcome" or not self.halving or self.halving.goes_on(name, record)
        )

    def _close(self, name: str, status: str, last: Record) -> None:
        history = self._history[name]
        figures = last.get("validation", {})
        trained = [r["validation"]["bits"] for r in history if "loss" in r]
        summary = {
            "name": name,
            "settings": self.settings[name],
            "status": status,
            **{key: figures.get(key) for key in ("bits", "foscttm", "score")},
            "trained_bits": max(filter(None, trained), default=None),
            "blend": last.get("blend"),
            "epochs": last.get("epoch", max(record.get("epoch", 0) for record in history)),
            "seconds": last["trial_seconds"],
            "error": last.get("error"),
        }
        storage.write_json(self._location(name), {"summary": summary, "history": history})
        self._end(summary)

    def _end(self, summary: Summary) -> None:
        self.ended[summary["name"]] = summary
        self.on_end(summary)
