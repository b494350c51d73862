"""What it takes to pool the folds of a cross-validation."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.special import stdtrit


class Matching(NamedTuple):
    order: np.ndarray
    correlations: np.ndarray
    """With the reference, for each of its DLVs. A negative one means that the sign is flipped."""

    def apply(self, scores: np.ndarray) -> np.ndarray:
        return np.where(self.correlations < 0, -scores[..., self.order], scores[..., self.order])


def match_dlvs(scores: np.ndarray, reference: np.ndarray) -> Matching:
    """Find the order and signs that best match a reference's [views, samples, dlvs]."""
    n_dlvs, by_view = scores.shape[2], []
    for ours, theirs in zip(scores, reference, strict=True):
        present = ~np.isnan(ours[:, 0])
        with np.errstate(invalid="ignore", divide="ignore"):
            by_view.append(np.corrcoef(theirs[present].T, ours[present].T)[:n_dlvs, n_dlvs:])
    between = np.nan_to_num(by_view).mean(0)
    rows, order = linear_sum_assignment(np.abs(between), maximize=True)
    return Matching(order, between[rows, order])


def interval(values: np.ndarray, folds: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean of correlations [fits, ...] and its 95% interval.

    Folds share training samples, so their spread understates the error. The variance of the
    mean is therefore s^2 (1 / fits + test size / training size), as in Nadeau and Bengio (2003).
    Repeats bring no new samples, so they add no degrees of freedom.
    """
    mean, freedom = values.mean(0), min(folds, len(values)) - 1
    error = np.sqrt(values.var(0, ddof=1) * (1 / len(values) + 1 / (folds - 1)))
    reach = stdtrit(freedom, 0.975) * error
    return mean, np.maximum(mean - reach, -1), np.minimum(mean + reach, 1)
