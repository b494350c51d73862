"""How well one view's DLVs pick out the same sample in another.

A bent copy of a factor raises the mean correlation, but it tells no further samples apart.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from dlvpm_dist.maths.metrics import orthonormal_columns

MOST_MATCHED = 2000
_TEMPERATURES = (1.0, 0.7, 0.5, 0.35, 0.2, 0.1)
_HIGHEST_CORRELATION = 0.995


class Matching(NamedTuple):
    rows: np.ndarray
    """The samples that took part: all, or evenly spaced ones."""
    bits: np.ndarray
    """For each, what the first view's DLVs say about which is its match in the second. The mean
    is a lower bound on the mutual information (InfoNCE; van den Oord et al., 2018)."""
    foscttm: float
    """The mean fraction of samples that lie closer than the true match (Liu et al., 2019)."""


def match_samples(a: np.ndarray, b: np.ndarray, most: int = MOST_MATCHED) -> Matching:
    """Measure bits and FOSCTTM, from two views' scores [samples, dlvs] of the same samples."""
    rows = np.linspace(0, len(a) - 1, min(most, len(a))).round().astype(int)
    a, b = ((len(rows) ** 0.5 * orthonormal_columns(x[rows])).astype(np.float32) for x in (a, b))
    return Matching(rows, _bits(a, b), _foscttm(a, b))


def _bits(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Rank candidates by Gaussian likelihood, so that a DLV counts as far as it agrees."""
    r = (a * b).mean(0).clip(0, _HIGHEST_CORRELATION)
    weights = r / (1 - r**2)
    likelihoods = (a * weights) @ b.T - np.square(b) @ (r * weights / 2)
    likelihoods -= likelihoods.max(1, keepdims=True)
    own, work = likelihoods.diagonal().copy(), np.empty_like(likelihoods)

    @cache
    def at(temperature: float) -> np.ndarray:
        # The floor keeps exp clear of denormal numbers, which are slow.
        np.maximum(np.multiply(likelihoods, temperature, out=work), -60, out=work)
        return (temperature * own - np.log(np.exp(work, out=work).mean(1))) / np.log(2)

    # The bound is concave in the temperature, so the first fall ends the search.
    best = _TEMPERATURES[0]
    for temperature in _TEMPERATURES[1:]:
        if at(temperature).mean() <= at(best).mean():
            break
        best = temperature
    return at(best)


def _foscttm(a: np.ndarray, b: np.ndarray) -> float:
    nearness = a @ b.T
    nearness -= np.square(a).sum(1, keepdims=True) / 2
    nearness -= np.square(b).sum(1) / 2
    own = nearness.diagonal()
    nearer = np.count_nonzero(nearness > own[:, None]) + np.count_nonzero(nearness > own)
    return nearer / 2 / nearness.size
