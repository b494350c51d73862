"""Asynchronous successive halving (Li et al., 2020)."""

from collections import defaultdict

import numpy as np

from dlvpm_dist.training.worker import Record

# Rungs are shares of a trial's own epochs, so that trials of different lengths compare.
_RUNGS = (0.1, 0.3, 0.6)
_SHARE_KEPT = 1 / 3


class Halving:
    """At each rung, a trial goes on only if its bits are in the best third so far."""

    def __init__(self) -> None:
        self.scores: dict[float, dict[str, float]] = defaultdict(dict)

    def goes_on(self, trial: str, record: Record) -> bool:
        score = record["validation"]["bits"]
        if score is None or record["epoch"] in (0, record.get("epochs")):
            return True
        passed = [rung for rung in _RUNGS if rung <= record["epoch"] / record["epochs"] + 1e-9]
        if not passed or trial in self.scores[passed[-1]]:
            return True
        rung = self.scores[passed[-1]]
        rivals, rung[trial] = list(rung.values()), score
        return not rivals or bool(score >= np.quantile(rivals, 1 - _SHARE_KEPT))
