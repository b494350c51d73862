"""Scoring raw views with a trained model."""

from typing import Any

import numpy as np
import pandas as pd

from dlvpm_dist.bundle import Bundle
from dlvpm_dist.data.feature_names import match_features
from dlvpm_dist.data.score_table import dlv_names
from dlvpm_dist.errors import UserError, some
from dlvpm_dist.readers import read_cohort


def score_cohort(bundle: Bundle, views: Any, clinical: Any = None) -> dict[str, pd.DataFrame]:
    known = {view: one.features for view, one in bundle.preprocessors.items()}
    raw = read_cohort(views, clinical, known_features=known)
    scores = {}
    for view, matrix in raw.views.items():
        bundle.view_number(view)
        columns = match_features(known[view], matrix.features)
        if absent := [known[view][i] for i in np.flatnonzero(columns < 0)]:
            raise UserError(f"View '{view}' lacks features that the model needs: {some(absent)}.")
        blocks = []
        for samples, values in matrix.blocks():
            coded = None if clinical is None else bundle.confounds.encode(raw.clinical, samples)
            blocks.append(
                bundle.scores(view, bundle.preprocessors[view](values[:, columns]), coded)
            )
        index = pd.Index(matrix.samples, name="sample")
        scores[view] = pd.DataFrame(np.vstack(blocks), index, dlv_names(bundle.architecture.n_dlvs))
    return scores
