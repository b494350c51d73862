"""How much of the held-out DLVs a clinical column still explains."""

import numpy as np
import pandas as pd
from scipy.special import betainc

from dlvpm_dist.analysis.design import Adjustment, confound_matrix
from dlvpm_dist.analysis.scores import Scores
from dlvpm_dist.data.confound_coding import spline_basis, spline_knots
from dlvpm_dist.errors import UserError
from dlvpm_dist.maths.metrics import unit_columns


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
