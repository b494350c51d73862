"""Features that a new cohort never measured, and that were filled with one number instead."""

import numpy as np

from dlvpm_dist.data.preprocessing import Preprocessor

_FEWEST_SAMPLES = 5
_CHANCE = 1e-4
# A gene can be off in a whole tissue, so only features that seldom have the value are evidence.
_SELDOM, _LEAST_SHARE = 0.05, 0.05


def filled_features(trained: Preprocessor, sample: np.ndarray) -> np.ndarray:
    """Mark the model's features that are constant in these rows, where training says that they
    could not be."""
    low, high = np.fmin.reduce(sample), np.fmax.reduce(sample)
    constant = np.flatnonzero(low == high)
    filled = np.zeros(len(low), bool)
    if not len(constant) or (n := len({row.tobytes() for row in sample})) < _FEWEST_SAMPLES:
        return filled
    value = np.log2(1 + np.abs(low[constant])) if trained.log else low[constant]
    share = _share_with(trained.narrowed(constant), value)
    if (share < _SELDOM).sum() >= _LEAST_SHARE * np.isfinite(low).sum():
        filled[constant] = share**n < _CHANCE
    return filled


def _share_with(trained: Preprocessor, value: np.ndarray) -> np.ndarray:
    """Estimate, from above, the share of training samples that had each feature's value."""
    if trained.transform == "rank_normal":
        return (trained.quantiles == value[:, None]).mean(1)
    variance = np.square(trained.sd)
    by_cantelli = variance / (variance + np.square(trained.mean - value))
    takes_levels = (trained.low % 1 == 0) & (trained.high % 1 == 0)
    return np.where(takes_levels | (value == trained.low), by_cantelli, 0)
