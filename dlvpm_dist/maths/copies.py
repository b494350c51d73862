"""Telling a new factor from a bent copy of earlier ones.

If two views share a factor, they also share its square and every other function of it. Such a
copy is uncorrelated with the factor, so making DLVs orthogonal does not remove it.
"""

from collections.abc import Sequence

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


def newest_first(
    scores: np.ndarray, edges: Sequence[tuple[int, int, float]], agreement: np.ndarray
) -> np.ndarray:
    """The rotation that makes each DLV in turn share the most beyond functions of the earlier.

    Without it, a real factor and a copy that correlate about equally come out mixed. `scores`
    [views, samples, dlvs] are of some samples, with NaN for an absent view. `agreement` is the
    symmetric covariance between linked views in all samples, averaged over the edges.
    """
    n_dlvs, scores = len(agreement), scores.astype(np.float64)
    chosen, rest = np.zeros((n_dlvs, 0)), np.eye(n_dlvs)
    while rest.shape[1] > 1 and chosen.shape[1] <= MOST_PARENTS:
        shared = rest.T @ agreement @ rest
        new, axes = np.linalg.eigh(shared - _explained(scores @ chosen, scores @ rest, edges))
        if new[-1] < constants.LEAST_NEW_SHARE * axes[:, -1] @ shared @ axes[:, -1]:
            break
        chosen, rest = np.column_stack([chosen, rest @ axes[:, -1]]), rest @ axes[:, :-1]
    rest = rest @ np.linalg.eigh(rest.T @ agreement @ rest)[1][:, ::-1]
    rotation = np.hstack([chosen, rest])
    return rotation * np.sign(rotation[np.abs(rotation).argmax(0), np.arange(n_dlvs)])


def _explained(
    parents: np.ndarray, others: np.ndarray, edges: Sequence[tuple[int, int, float]]
) -> np.ndarray:
    """The part of the others' covariance between views that functions of the parents explain."""
    total, present = np.zeros((others.shape[2],) * 2), ~np.isnan(others[..., 0])
    if not parents.shape[2]:
        return total
    residuals = others.copy()
    for view, has in enumerate(present):
        if has.any():
            own = parents[view, has]
            landmarks = min(constants.LANDMARKS, len(own) // _SAMPLES_FOR_A_LANDMARK + 1)
            residuals[view, has] -= predicted_from(own, others[view, has], own, landmarks)
    for a, b, weight in edges:
        both = present[a] & present[b]
        products = others[a, both].T @ others[b, both] - residuals[a, both].T @ residuals[b, both]
        total += weight * (products + products.T) / 2 / max(both.sum(), 1)
    return total / sum(weight for *_, weight in edges)


def _distances(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """As a kernel, plain distance needs no bandwidth: in one dimension it gives linear splines."""
    squares = np.square(points).sum(1)[:, None] + np.square(centres).sum(1)
    return np.sqrt((squares - 2 * points @ centres.T).clip(0))
