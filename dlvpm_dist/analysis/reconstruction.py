"""How much of the held-out features a method's scores explain: what factor analysis aims at."""

import numpy as np
import pandas as pd

from dlvpm_dist.analysis.finished_run import FinishedRun
from dlvpm_dist.data.blocks import dense
from dlvpm_dist.maths.metrics import correlations
from dlvpm_dist.maths.regression import ConfoundRegression

COLUMNS = ["variance_explained", "variance_from_other_views", "view_prediction"]
_MOST_SAMPLES, _MOST_FEATURES = 2000, 2000


def variance_explained(run: FinishedRun, methods: list[str]) -> pd.DataFrame:
    """Give each method's share of the test samples' variance, as a mean over the views.

    Features are regressed, in training samples, on the mean scores of all views or of the other
    views alone. The share is of the variance that the confounds leave. The last column is
    the mean correlation of features with their prediction from the other views.
    """
    cohort, layout = run.cohort, run.cohort.layout
    stop = min(
        b for b in layout.bounds if b >= min(layout.n_training + _MOST_SAMPLES, layout.n_adjusted)
    )
    parts = cohort.sample[:_MOST_SAMPLES], cohort.shards.load(range(layout.n_training, stop))
    index, present = np.concatenate([p.index for p in parts]), np.vstack([p.present for p in parts])
    confounds, is_training = np.vstack([p.confounds for p in parts]), index < layout.n_training
    scores = {method: run.stacked(range(stop), method)[:, index] for method in methods}
    shares: dict[str, list[list[float]]] = {method: [] for method in methods}
    for view, width in enumerate(layout.widths):
        columns = np.arange(0, width, width // _MOST_FEATURES + 1)
        features = np.vstack([dense(part.views[view].take(columns, axis=1)) for part in parts])
        rows = present[:, view] & np.delete(present, view, 1).any(1)
        if not (rows & ~is_training).any():
            continue
        problem = features[rows], is_training[rows]
        whole = _residuals(confounds[rows], *problem)
        for method, own in scores.items():
            means = (np.nanmean(each[:, rows], 0) for each in (own, np.delete(own, view, 0)))
            left = [_residuals(np.hstack([confounds[rows], mean]), *problem) for mean in means]
            explained = (1 - np.square(each).sum() / np.square(whole).sum() for each in left)
            shares[method].append([*explained, correlations(whole - left[1], whole).mean()])
    return pd.DataFrame([np.mean(own, 0) for own in shares.values()], methods, COLUMNS)


def _residuals(design: np.ndarray, features: np.ndarray, is_training: np.ndarray) -> np.ndarray:
    slopes = ConfoundRegression(design[is_training]).coefficients(features[is_training])
    return np.asarray(features[~is_training] - slopes[0] - design[~is_training] @ slopes[1:])
