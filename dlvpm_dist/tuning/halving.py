"""Successive halving (Li et al., 2020), with the same verdicts however many trials run at once.

A trial is judged only against those that began before it. If one of them has yet to reach the rung,
the verdict waits, and the trial trains on meanwhile.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from dlvpm_dist.training.worker import Record

# Rungs are shares of a trial's own epochs, so that trials of different lengths compare.
_RUNGS = (0.1, 0.3, 0.6)
_SHARE_KEPT = 1 / 3


class Halving:
    """At each rung, a trial goes on only if its bits are in the best third so far."""

    def __init__(self) -> None:
        self.scores: dict[float, dict[str, float]] = defaultdict(dict)
        self.reached: dict[str, float] = defaultdict(float)

    def goes_on(self, trial: str, record: Record, earlier: Sequence[str]) -> bool | None:
        """Judge a trial's next record, or give None if that must wait for an earlier trial."""
        if record["phase"] == "outcome":
            return True
        score, share = record["validation"]["bits"], record["epoch"] / record.get("epochs", 1)
        rung = max((rung for rung in _RUNGS if rung <= share + 1e-9), default=0)
        if score is None or share == 1 or rung <= self.reached[trial]:
            return True
        if any(self.reached[other] < rung for other in earlier):
            return None
        self.reached[trial], self.scores[rung][trial] = rung, score
        rivals = [self.scores[rung][other] for other in earlier if other in self.scores[rung]]
        return not rivals or bool(score >= np.quantile(rivals, 1 - _SHARE_KEPT))

    def end(self, trial: str) -> None:
        self.reached[trial] = 1
