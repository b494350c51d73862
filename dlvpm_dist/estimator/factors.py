"""What the DLVs are, in the samples that a Python user gives."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from dlvpm_dist.data.sparse_view import SparseView
from dlvpm_dist.inference.bundle import Bundle
from dlvpm_dist.inference.scoring import ScoredView
from dlvpm_dist.maths.factors import FeatureMoments, expected_factors

# For a model of format version 1, which did not store its own.
_USUAL_RELIABILITY = 0.85


def factor_frame(bundle: Bundle, scored: Mapping[str, ScoredView]) -> pd.DataFrame:
    aligned = pd.concat({view: one.scores for view, one in scored.items()}, axis=1)
    scores, numbers = np.stack([aligned[view] for view in scored]), map(bundle.view_number, scored)
    reliability = np.full(scores.shape[::2], _USUAL_RELIABILITY)
    if bundle.reliability:
        reliability = np.array(bundle.reliability)[list(numbers)]
    columns = next(iter(scored.values())).scores.columns
    return pd.DataFrame(expected_factors(scores, reliability), aligned.index, columns, np.float32)


def feature_moments(scored: Mapping[str, ScoredView]) -> dict[str, FeatureMoments]:
    moments = {}
    for view, one in scored.items():
        scores = one.scores.to_numpy()
        moments[view] = own = FeatureMoments(one.coverage.features, scores.shape[1])
        for values in one.features():
            rows = scores[own.count : own.count + len(values)]
            own.add(values.deviations if isinstance(values, SparseView) else values, rows)
    return moments
