"""What every report says of the test samples. It needs no resampling, so it is always quick.

Standard errors come from each sample's influence on a correlation. That assumes no normality,
and carries over to means of correlations and to paired differences.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import betainc, stdtrit

from dlvpm_dist.analysis.design import Adjustment, confound_matrix
from dlvpm_dist.analysis.scores import Scores
from dlvpm_dist.config.edges import Edge
from dlvpm_dist.data.confound_coding import spline_basis, spline_knots
from dlvpm_dist.errors import UserError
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
        reach = stdtrit(n - 2, 1 - level / 2) * np.sqrt(
            np.square(self.influence).sum(-1) * n / (n - 3)
        )
        if not is_correlation:
            return self.value - reach, self.value + reach
        r = np.clip(self.value, -1 + 1e-9, 1 - 1e-9)
        return np.tanh(np.arctanh(r) - reach / (1 - r**2)), np.tanh(
            np.arctanh(r) + reach / (1 - r**2)
        )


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


def confound_leakage(scores: Scores, confounds: pd.DataFrame) -> pd.DataFrame:
    """The share of each DLV's variance that each confound explains beyond chance, with its p."""
    pages = []
    for name in confounds:
        for view, dlvs in scores.items():
            try:
                adjustment = Adjustment(_flexible_design(confounds[[name]], dlvs.index))
            except UserError:  # Too few samples for this many levels.
                continue
            left, used = adjustment.degrees_of_freedom, adjustment.basis.shape[1] - 1
            if used:
                unexplained = np.square(adjustment.residuals(unit_columns(dlvs.to_numpy()))).sum(0)
                page = {
                    "adjusted_r2": 1 - unexplained * (left + used) / left,
                    "p": betainc(left / 2, used / 2, unexplained.clip(0, 1)),
                }
                pages.append(
                    pd.DataFrame({"confound": name, "view": view, "dlv": dlvs.columns} | page)
                )
    return pd.concat(pages, ignore_index=True) if pages else pd.DataFrame()


def _flexible_design(confound: pd.DataFrame, samples: pd.Index) -> np.ndarray:
    """A number enters as a spline, so that a curved trace of it is found too."""
    design = confound_matrix(confound, samples)
    if design.shape[1] != 1:
        return design
    return np.hstack([design, spline_basis(design[:, 0], spline_knots(design[:, 0]))])
