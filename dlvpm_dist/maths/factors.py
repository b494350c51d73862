"""From each view's DLVs to one factor for each sample, and how features go with a DLV."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

# An edge at chance gives its views almost no say, and none has all of it.
_CORRELATIONS = (0.01, 0.99)


def reliabilities(edges: Sequence[Mapping[str, Any]], views: Sequence[str]) -> np.ndarray:
    """Estimate how each view's DLVs correlate with the factors behind them, as [views, dlvs].

    With one factor behind a DLV, an edge's correlation is the product of its two views' figures.
    Where the edges leave that open, as with two views, the views count alike. `edges` are as in
    metrics.json.
    """
    incidence = np.array([[view in edge["views"] for view in views] for edge in edges], float)
    correlations = np.array([edge["correlations"] for edge in edges], float)
    logs = np.log(np.nan_to_num(correlations).clip(*_CORRELATIONS))
    alike = logs.mean(0) / 2
    return np.exp(alike + np.linalg.lstsq(incidence, logs - 2 * alike)[0]).clip(
        max=_CORRELATIONS[1]
    )


def expected_factors(scores: np.ndarray, reliability: np.ndarray) -> np.ndarray:
    """Give each sample's posterior means, from scores [views, samples, dlvs] with NaN if absent.

    A sample with few or unreliable views is drawn towards 0.
    """
    reliability = reliability[:, None]
    # A view of low rank has exact zeros for the DLVs that it lacks.
    weights = (np.nan_to_num(scores) != 0) * reliability / (1 - reliability**2)
    return (weights * np.nan_to_num(scores)).sum(0) / (1 + (weights * reliability).sum(0))


class FeatureMoments:
    """Sums over blocks of a view's features and their DLVs. A block may be sparse."""

    def __init__(self, n_features: int, n_dlvs: int) -> None:
        self.count, self.n_dlvs = 0, n_dlvs
        self.products = np.zeros((n_features, 1 + n_dlvs))
        self.squares, self.of_dlvs = np.zeros(n_features), np.zeros((2, n_dlvs))

    def add(self, features: Any, dlvs: np.ndarray) -> None:
        features, dlvs = features.astype(np.float64), dlvs.astype(np.float64)
        self.count += len(dlvs)
        self.products += features.T @ np.column_stack([np.ones(len(dlvs)), dlvs])
        self.squares += (features * features).sum(0)
        self.of_dlvs += [dlvs.sum(0), np.square(dlvs).sum(0)]

    @property
    def loadings(self) -> np.ndarray:
        """Each feature's correlation with each DLV, or 0 if it does not vary."""
        means = self.of_dlvs[0] / self.count
        covariances = self.products[:, 1:] - self.products[:, :1] * means
        spreads = np.sqrt(np.outer(self._variances, self.of_dlvs[1] - self.count * means**2))
        return np.divide(covariances, spreads, out=np.zeros_like(spreads), where=spreads > 1e-9)

    @property
    def variance_explained(self) -> np.ndarray:
        """The share of the features' whole variance that each DLV explains by itself."""
        return self._variances @ np.square(self.loadings) / self._variances.sum()

    @property
    def _variances(self) -> np.ndarray:
        return (self.squares - np.square(self.products[:, 0]) / self.count).clip(0)
