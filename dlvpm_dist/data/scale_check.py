"""Whether new samples lie on the scale that a view was trained on.

Biology moves some features up and others down, even in a subtype that training never saw.
Other units move them one way: up, down, or towards or away from their common level.
"""

import math
from dataclasses import dataclass

import numpy as np

from dlvpm_dist.data.blocks import Block, dense, take_columns
from dlvpm_dist.data.preprocessing import Preprocessor

_MOST_FEATURES = 2000
_FEWEST_FEATURES_FOR_SPREAD = 20
_FEWEST_IN_COHORT = 10
_TAIL_Z = 2
_SHARE_FAR = 0.3
_SHARE_IN_TAILS = 0.35
_FLAT = 0.15
_NARROW = 0.3
_BINARY_SLACK = 0.25


@dataclass(frozen=True)
class ScaleCheck:
    """The usual range of some features: that of all but about 2% of training samples a side."""

    columns: np.ndarray
    log: bool
    mean: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    n_training: float

    @classmethod
    def of(cls, preprocessor: Preprocessor, usable: np.ndarray, n_training: float) -> ScaleCheck:
        """`usable` lists the preprocessor's columns that the new cohort has."""
        columns = usable[:: math.ceil(len(usable) / _MOST_FEATURES)]
        some = preprocessor.narrowed(columns)
        return cls(columns, some.log, some.mean, *_usual_range(some), n_training)

    def strays(self, raw: Block) -> np.ndarray:
        """For each row, judged by itself, whether it is plainly on another scale."""
        values = self._values(raw)
        # The fewer the training samples, the less their range says.
        margin = 0.5 + 20 / self.n_training
        sides = _sides(values, self._beyond(self.lower, margin), self._beyond(self.upper, margin))
        return (self._drift(sides, values) > _SHARE_FAR) | self._is_flat(values)

    def share_outside(self, raw: np.ndarray) -> float:
        """Of the values, the share outside the usual range."""
        values = self._values(raw)
        return np.count_nonzero(_sides(values, self.lower, self.upper)) / _known(values).sum()

    def cohort_fault(self, raw: np.ndarray) -> str | None:
        """Milder signs, which one sample can show by chance and a cohort cannot."""
        values = self._values(raw)
        if len({row.tobytes() for row in values}) < _FEWEST_IN_COHORT:
            return None
        sides = _sides(values, self.lower, self.upper)
        both_tails = 2 * np.minimum((sides < 0).sum(0), (sides > 0).sum(0)).sum()
        drift = max(np.median(self._drift(sides, values)), both_tails / _known(values).sum())
        if drift > _SHARE_IN_TAILS + 2 / self.n_training:
            return f"{self.share_outside(raw):.0%} of the values are outside the usual range"
        # All features together, since replicates of one tumour hardly vary in any one of them.
        span = np.fmax.reduce(values, None) - np.fmin.reduce(values, None)
        usual = np.median(self.upper - self.lower)
        if 0 < span < _NARROW * usual:
            return f"all values lie within {span:.2g}, where one feature spanned {usual:.2g}"
        return None

    def _values(self, raw: Block) -> np.ndarray:
        values = dense(take_columns(raw, self.columns))
        return np.sign(values) * np.log2(1 + np.abs(values)) if self.log else values

    def _drift(self, sides: np.ndarray, values: np.ndarray) -> np.ndarray:
        """For each row, the net share of values that left the range the same way. Half of all
        that left count regardless, which catches a stretch about each feature's own mean."""
        outwards = np.sign(self.mean - np.median(self.mean)).astype(np.int8)
        counts = [sides.sum(1), (sides * outwards).sum(1), np.count_nonzero(sides, axis=1) / 2]
        return np.abs(counts).max(0) / _known(values)

    def _beyond(self, edge: np.ndarray, margin: float) -> np.ndarray:
        """Past the edge by `margin` times its distance from the mean; for values that are all
        positive, such as counts, that distance is a ratio."""
        edge, positive = edge.astype(np.float64), (self.lower > 0) & (self.mean > 0)
        ratio = np.where(positive, edge, 1) / np.where(positive, self.mean, 1)
        return np.where(positive, edge * ratio**margin, edge + margin * (edge - self.mean))

    def _is_flat(self, values: np.ndarray) -> np.ndarray:
        """Where features differ widely in level, they do so in every sample. Logged values given
        for counts hardly do, though they may all lie within the training range."""
        flat = np.zeros(len(values), bool)
        mostly_zeros = np.median(np.abs(self.mean)) < 1
        if mostly_zeros or self.mean.std() < np.median(self.upper - self.lower) / 4:
            return flat
        enough = _known(values) >= _FEWEST_FEATURES_FOR_SPREAD
        values = values[enough]
        known, levels = ~np.isnan(values), np.broadcast_to(self.mean, values.shape)
        flat[enough] = _mean_deviation(values, known) < _FLAT * _mean_deviation(levels, known)
        return flat


def _usual_range(fitted: Preprocessor) -> tuple[np.ndarray, np.ndarray]:
    low, high = fitted.low, fitted.high
    if fitted.transform == "rank_normal":
        knots, scores = fitted.quantiles, fitted.normal_scores
        lower = np.where(scores <= -_TAIL_Z, knots, low[:, None]).max(1)
        upper = np.where(scores >= _TAIL_Z, knots, high[:, None]).min(1)
    else:
        lower, upper = fitted.mean - _TAIL_Z * fitted.sd, fitted.mean + _TAIL_Z * fitted.sd
        # An SD says little about the long side of a skewed feature, such as a rare mutation.
        lower, upper = np.where(upper > high, low, lower), np.where(lower < low, high, upper)
    # Every value of a binary feature lies on an edge, which moves if a cohort is z-scored anew.
    binary = fitted.sd**2 > 0.99 * (fitted.mean - low) * (high - fitted.mean)
    slack = _BINARY_SLACK * fitted.sd * binary
    return np.maximum(lower, low) - slack, np.minimum(upper, high) + slack


def _sides(values: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """-1 below the range, 1 above it, and 0 within it or for a missing value."""
    return (values > upper).astype(np.int8) - (values < lower)


def _known(values: np.ndarray) -> np.ndarray:
    return (~np.isnan(values)).sum(1).clip(1)


def _mean_deviation(values: np.ndarray, known: np.ndarray) -> np.ndarray:
    centre = values.mean(1, np.float64, where=known, keepdims=True)
    return np.abs(values - centre).mean(1, where=known)
