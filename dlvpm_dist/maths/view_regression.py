"""Predicting one view's leading components from another's.

Ridge regression finds the directions of the source that bear on the target. A second ridge adds
random Fourier features of those directions (Rahimi and Recht, 2007), which approximate a Gaussian
kernel without keeping any training sample.
"""

import statistics
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

import numpy as np
import scipy

_MOST_DIRECTIONS, _MOST_FREQUENCIES = 32, 1024
# A weak direction counts for more in the kernel than its variance alone would give it.
_FLATTENING = 0.15
_LINEAR_WEIGHT = 0.4
_PENALTIES: list[float] = np.geomspace(0.003, 300, 11).tolist()
_POWER_PASSES, _MOST_ROWS_EXACT = 2, 2000


@dataclass(frozen=True)
class Components:
    """A view's principal components, scaled so that a sample's mean squared length is 1."""

    mean: np.ndarray  # [features]
    directions: np.ndarray  # [features, components], orthonormal
    scale: np.ndarray

    @classmethod
    def fit(cls, values: Any, offset: np.ndarray | float, count: int) -> Self:
        """`values` may be sparse. The view itself is `values + offset`."""
        mean = np.asarray(values.mean(0), np.float32)
        is_short = values.shape[0] <= min(_MOST_ROWS_EXACT, len(mean))
        directions, sizes = (_from_gram if is_short else _by_iteration)(values, mean, count)
        scale = np.sqrt(np.square(sizes).sum() / values.shape[0])
        return cls(mean + offset, directions, np.atleast_1d(scale))

    def of(self, view: Any) -> np.ndarray:
        return (view @ self.directions - self.mean @ self.directions) / self.scale

    def features(self, components: np.ndarray) -> np.ndarray:
        return components * self.scale @ self.directions.T + self.mean


@dataclass(frozen=True)
class ViewRegression:
    frequencies: np.ndarray  # [source components, frequencies]
    weights: np.ndarray  # [1 + source components + 2 frequencies, target components]

    @classmethod
    def fit(cls, x: np.ndarray, y: np.ndarray, is_inner: np.ndarray) -> tuple[Self, Self]:
        """Fit on the inner rows and then on all, with what suits the rows that are not inner."""
        inner, judged = (x[is_inner], y[is_inner]), (x[~is_inner], y[~is_inner])
        plain = np.zeros((x.shape[1], 0), np.float32)
        linear, penalty, error = _best_ridge(plain, inner, judged, statistics.median(_PENALTIES))
        frequencies = _frequencies(inner[0], linear[1:])
        curved, other_penalty, other_error = _best_ridge(frequencies, inner, judged, penalty)
        if error <= other_error:
            return cls(plain, linear), cls(plain, _ridge_path(plain, x, y)(penalty))
        frequencies, first = _frequencies(x, _ridge_path(plain, x, y)(penalty)[1:]), frequencies
        return cls(first, curved), cls(frequencies, _ridge_path(frequencies, x, y)(other_penalty))

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return self.weights[0] + _design(x, self.frequencies) @ self.weights[1:]


def _from_gram(values: Any, mean: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Give a wide view's leading axes and singular values. Axes beyond its rank are zero."""
    is_sparse = scipy.sparse.issparse(values)
    values = values if is_sparse else values - mean
    gram = (values @ values.T).toarray() if is_sparse else values @ values.T
    gram -= gram.mean(0)
    gram -= gram.mean(1, keepdims=True)
    squares, left = (part[..., : -count - 1 : -1] for part in scipy.linalg.eigh(gram, driver="evd"))
    sizes = np.sqrt(np.where(squares > 1e-6 * squares[0], squares, 0))
    return values.T @ ((left - left.mean(0)) / np.where(sizes > 0, sizes, np.inf)), sizes


def _by_iteration(values: Any, mean: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Give the leading axes and singular values, by subspace iteration."""
    basis = np.random.default_rng(0).standard_normal((len(mean), count), np.float32)
    for _ in range(_POWER_PASSES + 1):
        basis = scipy.linalg.qr(values.T @ (values @ basis - mean @ basis), mode="economic")[0]
    _, sizes, turn = scipy.linalg.svd(values @ basis - mean @ basis, full_matrices=False)
    return basis @ turn.T, sizes


def _design(x: np.ndarray, frequencies: np.ndarray) -> np.ndarray:
    angles, size = x @ frequencies, max(1, frequencies.shape[1]) ** -0.5
    return np.hstack([_LINEAR_WEIGHT * x, size * np.cos(angles), size * np.sin(angles)])


def _frequencies(x: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    _, sizes, turn = np.linalg.svd(x @ slopes, full_matrices=False)
    kept = np.flatnonzero(sizes > 1e-4 * sizes[0])[:_MOST_DIRECTIONS]
    directions = slopes @ turn[kept].T / sizes[kept] ** (2 * _FLATTENING)
    directions /= np.sqrt(np.square(x @ directions).sum(1).mean()) + 1e-30
    shape = len(kept), min(_MOST_FREQUENCIES, len(x))
    return directions @ np.random.default_rng(0).standard_normal(shape, np.float32)


def _ridge_path(
    frequencies: np.ndarray, x: np.ndarray, y: np.ndarray
) -> Callable[[float], np.ndarray]:
    """Give a function from a penalty to the weights, whose first row is the intercept."""
    design = _design(x, frequencies)
    design -= (mean := design.mean(0))
    is_wide, centred = len(design) < design.shape[1], y - y.mean(0)
    gram = design @ design.T if is_wide else design.T @ design
    targets = centred if is_wide else design.T @ centred

    @cache
    def weights(penalty: float) -> np.ndarray:
        solved = np.linalg.solve(gram + penalty * np.eye(len(gram), dtype=gram.dtype), targets)
        slopes = design.T @ solved if is_wide else solved
        return np.vstack([y.mean(0) - mean @ slopes, slopes])

    return weights


def _best_ridge(
    frequencies: np.ndarray,
    inner: tuple[np.ndarray, ...],
    judged: tuple[np.ndarray, ...],
    start: float,
) -> tuple[np.ndarray, float, float]:
    """Give the best weights, with their penalty and their error in the judged rows.

    Each penalty costs a factorisation, so the search goes only downhill from `start`.
    """
    path, design = _ridge_path(frequencies, *inner), _design(judged[0], frequencies)

    @cache
    def error(penalty: float) -> float:
        weights = path(penalty)
        return float(np.square(judged[1] - weights[0] - design @ weights[1:]).sum())

    best = start
    while True:
        index = _PENALTIES.index(best)
        nearby = min([best, *_PENALTIES[max(0, index - 1) : index + 2]], key=error)
        if nearby == best:
            return path(best), best, error(best)
        best = nearby
