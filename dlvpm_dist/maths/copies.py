"""Telling a new factor from a bent copy of earlier ones.

If two views share a factor, they also share its square and every other function of it. Such a
copy is uncorrelated with the factor, so making DLVs orthogonal does not remove it.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np

from dlvpm_dist import constants

# In more dimensions than this, a regression has too few samples near any point.
MOST_PARENTS = 8
_RIDGE = 0.1
# For a regression that is judged on the samples that it was fitted to.
_SAMPLES_FOR_A_LANDMARK = 10


def predicted_from(
    parents: np.ndarray, targets: np.ndarray, new_parents: np.ndarray, landmarks: int
) -> np.ndarray:
    """Kernel ridge regression of targets on parents, both [samples, columns], at new parents."""
    centres = parents[:landmarks]
    features = _distances(parents, centres)
    mean = features.mean(0)
    features -= mean
    gram = features.T @ features + _RIDGE * np.eye(len(centres))
    weights = np.linalg.solve(gram, features.T @ targets)
    return (
        features if new_parents is parents else _distances(new_parents, centres) - mean
    ) @ weights


def shared_on(correlations: np.ndarray) -> np.ndarray:
    """Mark the edges on which a DLV can have copies, from its correlations [edges, ...].

    A factor that two views share says nothing of a third. If that one sees only the factor's size,
    the size is a function of the factor, and yet it is new on the third view's edges.
    """
    return correlations >= correlations.max(0) / 2


def newest_first(
    scores: np.ndarray,
    edges: Sequence[tuple[int, int, float]],
    agreement: np.ndarray,
    given: np.ndarray,
) -> tuple[np.ndarray, int]:
    """Rotate the DLVs so that each shares the most beyond functions of the earlier ones. Also count
    those that come before the copies.

    Without it, a real factor and a copy that correlate about equally come out mixed. `scores`
    [views, samples, dlvs] are of some samples, with NaN for an absent view. `agreement` is the
    symmetric covariance between linked views in all samples, averaged over the edges. `given`
    [views, samples, any] are DLVs from elsewhere, which count as earlier.
    """
    n_dlvs, scores = len(agreement), scores.astype(np.float64)
    chosen, rest = np.zeros((n_dlvs, 0)), np.eye(n_dlvs)
    n_new = n_dlvs
    while rest.shape[1] and chosen.shape[1] + given.shape[2] <= MOST_PARENTS:
        shared = rest.T @ agreement @ rest
        earlier = np.concatenate([given, scores @ chosen], axis=2)
        new, axes = np.linalg.eigh(shared - _explained(earlier, scores @ rest, edges))
        if new[-1] < constants.NEW_SHARE_TO_LEAD * axes[:, -1] @ shared @ axes[:, -1]:
            n_new = chosen.shape[1]
            break
        chosen, rest = np.column_stack([chosen, rest @ axes[:, -1]]), rest @ axes[:, :-1]
    rest = rest @ np.linalg.eigh(rest.T @ agreement @ rest)[1][:, ::-1]
    rotation = np.hstack([chosen, rest])
    return rotation * np.sign(rotation[np.abs(rotation).argmax(0), np.arange(n_dlvs)]), n_new


def _explained(
    parents: np.ndarray, others: np.ndarray, edges: Sequence[tuple[int, int, float]]
) -> np.ndarray:
    """The part of the others' covariance between views that functions of the parents explain."""
    total, present = np.zeros((others.shape[2],) * 2), ~np.isnan(others[..., 0])
    if not parents.shape[2]:
        return total

    @cache
    def residuals(view: int, columns: tuple[int, ...]) -> np.ndarray:
        own, left = parents[view, present[view]][:, columns], others[view].copy()
        landmarks = min(constants.LANDMARKS, len(own) // _SAMPLES_FOR_A_LANDMARK + 1)
        left[present[view]] -= predicted_from(own, left[present[view]], own, landmarks)
        return left

    pairs = [
        (a, b, both, max(both.sum(), 1)) for a, b, _ in edges for both in [present[a] & present[b]]
    ]
    correlations = np.array(
        [(parents[a, both] * parents[b, both]).sum(0) / n for a, b, both, n in pairs]
    )
    for (a, b, both, n), shared, edge in zip(pairs, shared_on(correlations), edges, strict=True):
        if both.any() and (columns := tuple(np.flatnonzero(shared).tolist())):
            left = residuals(a, columns)[both].T @ residuals(b, columns)[both]
            products = others[a, both].T @ others[b, both] - left
            total += edge[2] * (products + products.T) / 2 / n
    return total / sum(weight for *_, weight in edges)


def _distances(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Compute the kernel. Plain distance needs no bandwidth, and in 1D gives linear splines."""
    squares = np.square(points).sum(1)[:, None] + np.square(centres).sum(1)
    return np.sqrt((squares - 2 * points @ centres.T).clip(0))
