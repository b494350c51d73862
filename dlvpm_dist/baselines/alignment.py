"""From a deep comparator's embeddings to components that are ordered and matched across views.

DLVPM ends with a calibration on the training samples. This is the comparators' counterpart:
confounds are removed, each view is whitened, and a linear path CCA pairs the components.
"""

import numpy as np

from dlvpm_dist.baselines.problem import ConfoundEffects, stacked_scores
from dlvpm_dist.data.rows import Rows


def aligned_scores(
    embeddings: Rows, n_fitted: int, paths: np.ndarray, mask: np.ndarray
) -> np.ndarray:
    """[views, rows, dlvs], by maps that are fitted on the first `n_fitted` rows."""
    cleared = ConfoundEffects.of(embeddings[:n_fitted], mask).removed_from(embeddings)
    fitted, n_views = cleared[:n_fitted], len(paths)
    values, present = np.stack(fitted.dense_views).astype(float), fitted.present.astype(float)
    counts = np.maximum(present.T @ present, 1)
    variances, axes = np.linalg.eigh(values.mT @ values / counts.diagonal()[:, None, None])
    whiteners = axes / np.sqrt(variances.clip(1e-8 * variances[:, -1:] + 1e-30))[:, None]
    white, n_dlvs = np.hstack(values @ whiteners), values.shape[2]
    linked = white.T @ white * np.kron(paths / counts, np.ones((n_dlvs, n_dlvs)))
    leading = np.linalg.eigh(linked)[1][:, : -n_dlvs - 1 : -1].reshape(n_views, n_dlvs, n_dlvs)
    # The nearest rotations keep each view's components uncorrelated.
    left, _, right = np.linalg.svd(leading)
    maps = whiteners @ left @ right
    return stacked_scores(lambda rows: list(np.stack(rows.dense_views) @ maps), cleared)
