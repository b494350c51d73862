"""Which DLVs hold up: they agree in held-out samples, and not merely as copies of earlier ones."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import compress

import numpy as np
import pandas as pd

from dlvpm_dist.analysis.influence import Estimate, edge_correlations
from dlvpm_dist.config.edges import Edge
from dlvpm_dist.maths.copies import MOST_PARENTS, predicted_from, shared_on
from dlvpm_dist.maths.metrics import orthonormal_columns, unit_columns

LEVEL = 0.01
"""The chance that any DLV of a model holds up falsely."""
LEAST_CORRELATION = 0.05
"""A large test set can prove a smaller one, which a trace of a confound would also give."""
LEAST_NEW_SHARE = 1 / 3
"""Of a DLV's correlation. No regression explains a copy entirely."""

_MOST_FITTED, _LANDMARKS = 4000, 300

_Predictor = Callable[[int, tuple[int, ...]], np.ndarray]
"""From a view and some of its DLVs, to their prediction of each DLV in the test samples."""


def judge_dlvs(
    training: np.ndarray,
    test: np.ndarray,
    views: Sequence[str],
    edges: Sequence[Edge],
    level: float | None = None,
) -> pd.DataFrame:
    """A row for each DLV, from scores [views, samples, dlvs] with NaN where a view is absent.

    `new` is the part of its correlation that no function of the earlier DLVs that hold up
    explains. `holds_up` is true if it both correlates and is new, over the edges or on any one.
    `repeats_earlier` marks one that correlates, but is mostly such a function.
    `holding_edges` names the edges on which it holds up, as `a:b, c:d`. `level` is that of each
    DLV's test; by default they share `LEVEL`.
    """
    n_dlvs, weights = test.shape[2], [edge.weight for edge in edges]
    agreement = edge_correlations(test, views, edges, redundancy_free=True)
    level = (level or LEVEL / n_dlvs) / (1 if len(edges) == 1 else 2)
    levels = np.array([level, *[level / len(edges)] * len(edges)])
    pairs = [_Pair(test, views.index(edge.a), views.index(edge.b)) for edge in edges]

    @lru_cache(2 * len(edges))
    def predicted(view: int, parents: tuple[int, ...]) -> np.ndarray:
        return _predicted(training[view], test[view], parents)

    rows = []
    for dlv in range(n_dlvs):
        r = _with_mean(Estimate(agreement.value[:, dlv], agreement.influence[:, dlv]), weights)
        parts = zip(*(pair.new_covariance(dlv, predicted) for pair in pairs), strict=True)
        new = _with_mean(Estimate(*map(np.array, parts)), weights)
        correlates = r.bounds(level=2 * levels)[0] > LEAST_CORRELATION
        is_mostly_copy = new.value < LEAST_NEW_SHARE * r.value
        holds = correlates & ~is_mostly_copy & (new.bounds(level=2 * levels)[0] > 0)
        rows.append(
            {
                "new": new.value[0],
                "holds_up": holds.any(),
                "repeats_earlier": (correlates & is_mostly_copy).any() and not holds.any(),
                "edges_above_zero": holds[1:].sum(),
                "holding_edges": ", ".join(f"{a}:{b}" for a, b, _ in compress(edges, holds[1:])),
            }
        )
        for pair, is_shared in zip(pairs, shared_on(agreement.value[:, dlv]), strict=True):
            if holds.any() and is_shared:
                pair.parents = (*pair.parents, dlv)[:MOST_PARENTS]
    return pd.DataFrame(rows)


def _with_mean(by_edge: Estimate, weights: Sequence[float]) -> Estimate:
    """The mean over the edges, and then each edge."""
    pairs = zip(by_edge.mean(weights), by_edge, strict=True)
    return Estimate(*(np.concatenate([[mean], each]) for mean, each in pairs))


class _Pair:
    """An edge's two views, in the test samples that have both."""

    def __init__(self, test: np.ndarray, *views: int) -> None:
        self.views, self.both = views, ~np.isnan(test[list(views), :, 0]).any(0)
        self.scores = [orthonormal_columns(test[view, self.both]) for view in views]
        self.parents: tuple[int, ...] = ()
        """The earlier DLVs that hold up, and that these two views share."""

    def new_covariance(self, dlv: int, predict: _Predictor) -> tuple[float, np.ndarray]:
        """What the two views share of a DLV beyond its prediction, and each sample's influence."""
        residuals = []
        for view, scores in zip(self.views, self.scores, strict=True):
            predicted = unit_columns(predict(view, self.parents)[self.both, dlv, None])[:, 0]
            predicted = predicted - scores[:, :dlv] @ (predicted @ scores[:, :dlv])
            # Fitting the slope here allows for training scores on another scale, or overfitted.
            slope = predicted @ scores[:, dlv] / max(predicted @ predicted, 1e-12)
            residuals.append(scores[:, dlv] - slope * predicted)
        products, influence = residuals[0] * residuals[1], np.zeros(len(self.both), np.float32)
        squares = sum(np.square(scores[:, dlv]) for scores in self.scores)
        influence[self.both] = products - products.sum() * squares / 2
        return products.sum(), influence


def _predicted(training: np.ndarray, test: np.ndarray, parents: tuple[int, ...]) -> np.ndarray:
    """Each DLV of one view's test samples from some of its DLVs."""
    if not parents:
        return np.zeros_like(test)
    training = training[~np.isnan(training[:, 0])][:_MOST_FITTED].astype(np.float64)
    return predicted_from(
        training[:, parents], training, np.nan_to_num(test[:, parents]), _LANDMARKS
    )


def judged_edges(test: np.ndarray, views: Sequence[str], edges: Sequence[Edge]) -> list[Edge]:
    """List the edges that have enough of these samples for `judge_dlvs`."""
    has = dict(zip(views, ~np.isnan(test[..., 0]), strict=True))
    return [edge for edge in edges if (has[edge.a] & has[edge.b]).sum() >= test.shape[2] + 2]
