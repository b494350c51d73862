"""The samples on a two-dimensional map, with clusters only where they are stable."""

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

MOST_MAPPED = 1000
_FEWEST_MAPPED, _SMALLEST_CLUSTER, _SMALLEST_SHARE = 30, 10, 0.03
_SUBSAMPLES, _SHARE_IN_CLUSTERS = 20, 0.5
STABLE_JACCARD = 0.85
"""Hennig's (2007) mark of a highly stable cluster."""


def sample_map(factors: pd.DataFrame, seed: int = 0) -> pd.DataFrame:
    """Place a draw of the samples at `x` and `y`, and give each its `cluster`, or 0 for none.

    With more than two factors the embedding is t-SNE's. Clusters come from the factors themselves.
    """
    factors = factors.sample(min(len(factors), MOST_MAPPED), random_state=seed).sort_index()
    values = factors.to_numpy(float)
    if values.shape[1] > 2 and len(values) >= _FEWEST_MAPPED:
        from sklearn.manifold import TSNE

        tsne = TSNE(perplexity=min(30, len(values) / 4), max_iter=400, angle=0.8, random_state=seed)
        embedding = tsne.fit_transform(values)
    else:
        embedding = np.column_stack([values, np.random.default_rng(seed).random(len(values))])[
            :, :2
        ]
    table = pd.DataFrame(embedding, factors.index, ["x", "y"])
    return table.assign(cluster=stable_clusters(values, seed))


def stable_clusters(values: np.ndarray, seed: int = 0) -> np.ndarray:
    """Number the dense groups that return in random halves of the samples, the largest first.

    A partition such as k-means' would be as stable on one elongated cloud, which has no clusters.
    """
    clusters = np.zeros(len(values), int)
    if len(values) < _FEWEST_MAPPED:
        return clusters
    size = max(_SMALLEST_CLUSTER, round(_SMALLEST_SHARE * len(values)))
    members = _dense_groups(values, size)
    stability, random = np.zeros(members.shape[1]), np.random.default_rng(seed)
    for _ in range(_SUBSAMPLES if members.any() else 0):
        half = random.permutation(len(values))[: len(values) // 2]
        again, before = _dense_groups(values[half], size // 2), members[half].T.astype(float)
        shared = before @ again
        jaccard = shared / (before.sum(1)[:, None] + again.sum(0) - shared)
        stability += jaccard.max(1, initial=0) / _SUBSAMPLES
    stable = sorted(members.T[stability >= STABLE_JACCARD], key=np.sum, reverse=True)
    # A few small groups can be stable by chance, since the halves share their samples.
    is_division = len(stable) > 1 and np.sum(stable) >= _SHARE_IN_CLUSTERS * len(values)
    for number, rows in enumerate(stable if is_division else (), start=1):
        clusters[rows] = number
    return clusters


def _dense_groups(values: np.ndarray, size: int) -> np.ndarray:
    """Mark HDBSCAN's groups as [samples, groups]. A sample on the fringe joins the nearest."""
    from sklearn.cluster import HDBSCAN

    labels = HDBSCAN(size, max(2, size // 4), copy=True).fit_predict(values)
    if (is_core := labels >= 0).any():
        labels = labels[is_core][KDTree(values[is_core]).query(values)[1]]
    return np.asarray(labels[:, None] == np.arange(labels.max() + 1))
