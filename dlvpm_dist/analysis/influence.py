"""Intervals for held-out correlations, without resampling, so that every report has them.

Standard errors come from each sample's influence on a correlation. That assumes no normality,
and carries over to means of correlations and to paired differences.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from dlvpm_dist.config.edges import Edge
from dlvpm_dist.maths.metrics import orthonormal_columns, unit_columns


class Estimate(NamedTuple):
    value: np.ndarray  # [...]
    influence: np.ndarray  # [..., samples]: zero for a sample that takes no part

    def mean(self, weights: Sequence[float] | None = None) -> Estimate:
        """Over the first axis."""
        return Estimate(*(np.average(part, 0, weights) for part in self))

    def minus(self, other: Estimate) -> Estimate:
        return Estimate(self.value - other.value, self.influence - other.influence)

    def bounds(
        self, is_correlation: bool = True, level: float | np.ndarray = 0.05
    ) -> tuple[np.ndarray, np.ndarray]:
        """A two-sided interval, on Fisher's scale for a correlation or a mean of them."""
        n = np.maximum((self.influence != 0).sum(-1), 4)
        margin = stdtrit(n - 2, 1 - level / 2) * np.sqrt(
            np.square(self.influence).sum(-1) * n / (n - 3)
        )
        if not is_correlation:
            return self.value - margin, self.value + margin
        r = np.clip(self.value, -1 + 1e-9, 1 - 1e-9)
        z, z_margin = np.arctanh(r), margin / (1 - r**2)
        return np.tanh(z - z_margin), np.tanh(z + z_margin)


def edge_correlations(
    scores: np.ndarray, views: Sequence[str], edges: Sequence[Edge], redundancy_free: bool
) -> Estimate:
    """Correlate scores [views, samples, dlvs], NaN where absent, to give [edges, dlvs]."""
    columns = orthonormal_columns if redundancy_free else unit_columns
    values = np.empty((len(edges), scores.shape[2]))
    influence = np.zeros((*values.shape, scores.shape[1]), np.float32)
    for i, edge in enumerate(edges):
        pair = scores[[views.index(edge.a), views.index(edge.b)]]
        both = ~np.isnan(pair[..., 0]).any(0)
        x, y = columns(pair[:, both])
        values[i] = (x * y).sum(0)
        influence[i][:, both] = (x * y - values[i] * (x**2 + y**2) / 2).T
    return Estimate(values, influence)
