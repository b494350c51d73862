"""Keeping confounds that a model could not remove out of its held-out figures."""

import numpy as np
import pandas as pd

# A sample's batch is one of these, or a number that it shares with the others of its level.
REMOVED, UNKNOWN = -1, -2


def without_leftovers(scores: np.ndarray, batches: np.ndarray) -> np.ndarray:
    """Scores [views, samples, dlvs] on which agreement cannot come from a declared confound.

    Each batch is centred. A sample that is alone in its batch, or whose confound is unknown,
    becomes NaN, as if it had no view.
    """
    if (batches == REMOVED).all():
        return scores
    cleared = np.where((batches == UNKNOWN)[:, None], np.nan, scores)
    for view in cleared:
        rows = np.flatnonzero((batches >= 0) & ~np.isnan(view[:, 0]))
        groups = pd.DataFrame(view[rows]).groupby(batches[rows])
        sizes = groups.transform("count").to_numpy()
        # Centring shrinks a small batch, and this gives it back its variance.
        scale = np.sqrt(sizes / np.where(sizes > 1, sizes - 1, np.nan))
        view[rows] = (view[rows] - groups.transform("mean").to_numpy()) * scale
    return cleared
