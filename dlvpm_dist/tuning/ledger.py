"""What has become of each trial, kept in files so that an interrupted sweep resumes."""

import math
from collections import defaultdict, deque
from collections.abc import Callable
from itertools import takewhile

from dlvpm_dist import storage
from dlvpm_dist.training.worker import Record
from dlvpm_dist.tuning.halving import Halving
from dlvpm_dist.tuning.search import Search, Settings, Summary


def rank_key(summary: Summary) -> tuple[bool, float, float]:
    """How trials rank. Those that deliver their linear start tie, and their networks decide."""
    bits, trained = (summary.get(key) or -math.inf for key in ("bits", "trained_bits"))
    return summary["status"] == "finished", bits, trained


class Ledger:
    """Hands out the trials, and takes their records. No outcome depends on their timing."""

    def __init__(
        self,
        folder: str,
        search: Search,
        asha: bool,
        on_record: Callable[[str, Settings, Record], None],
        on_end: Callable[[Summary], None],
    ) -> None:
        """The callbacks also hear of the trials that ended before an interruption."""
        self.folder, self.search, self.halving = folder, search, Halving() if asha else None
        self.on_record, self.on_end = on_record, on_end
        self.settings: dict[str, Settings] = {}
        """Of the trials so far, in the order in which they began."""
        self.ended: dict[str, Summary] = {}
        self.shares_gpus = False
        """If so, a trial that runs out of memory is to be tried again with fewer neighbours."""
        self._history: dict[str, list[Record]] = defaultdict(list)
        self._unjudged: dict[str, deque[Record]] = {}
        self._crowded_out: list[str] = []
        self._to_repeat: deque[str] = deque()

    def next_trial(self) -> tuple[str, Settings] | None:
        """Give a trial to run, or None if there is none until some other has ended."""
        if self._to_repeat:
            return (name := self._to_repeat.popleft()), self.settings[name]
        while not self.must_pause and (proposed := self.search.propose(self.ended)):
            name, self.settings[name] = proposed
            if not storage.exists(self._location(name)):
                self._unjudged[name] = deque()
                return proposed
            self._replay(name)
        return None

    @property
    def must_pause(self) -> bool:
        """Say whether the trials must first be given more room."""
        return bool(self._crowded_out)

    def make_room(self, shares_gpus: bool) -> None:
        self.shares_gpus = shares_gpus
        self._to_repeat, self._crowded_out = deque(self._crowded_out), []

    @property
    def has_more(self) -> bool:
        """Say whether some trial has yet to be handed out."""
        return bool(self._to_repeat) or len(self.settings) < self.search.size

    def note(self, name: str, record: Record) -> None:
        """Take a trial's record. If the trial is then among those `ended`, it should stop."""
        if name in self.ended:
            return
        if record.get("out_of_memory") and self.shares_gpus:
            self._crowded_out.append(name)
            return
        # A trial that was restarted sends its earlier epochs again.
        seen = [*self._history[name], *self._unjudged[name]]
        if all(
            (r["phase"], r.get("epoch")) != (record["phase"], record.get("epoch")) for r in seen
        ):
            self._unjudged[name].append(record)
        for other in [other for other, records in self._unjudged.items() if records]:
            self._judge(other)

    @property
    def best(self) -> Summary | None:
        scored = [summary for summary in self.summaries if summary["bits"] is not None]
        return max(scored, key=rank_key, default=None)

    @property
    def summaries(self) -> list[Summary]:
        return [self.ended[name] for name in sorted(self.ended)]

    def _location(self, name: str) -> str:
        return storage.join(self.folder, f"{name.replace(' ', '_')}.json")

    def _earlier(self, name: str) -> list[str]:
        return list(takewhile(name.__ne__, self.settings))

    def _judge(self, name: str) -> None:
        while records := self._unjudged.get(name):
            goes_on = not self.halving or self.halving.goes_on(
                name, records[0], self._earlier(name)
            )
            if goes_on is None:
                return
            self._history[name].append(record := records.popleft())
            self.on_record(name, self.settings[name], record)
            if record["phase"] == "outcome":
                self._close(name, "failed" if "error" in record else "finished", record)
            elif not goes_on:
                self._close(name, "stopped early", record)

    def _replay(self, name: str) -> None:
        saved = storage.read_json(self._location(name))
        for record in saved["history"]:
            self.on_record(name, self.settings[name], record)
            if self.halving:
                self.halving.goes_on(name, record, earlier=())
        self._end(saved["summary"])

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
        del self._unjudged[name], self._history[name]
        self._end(summary)

    def _end(self, summary: Summary) -> None:
        self.ended[summary["name"]] = summary
        if self.halving:
            self.halving.end(summary["name"])
        self.on_end(summary)
