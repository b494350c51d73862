"""How well linked views agree on one set of patients."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dlvpm_dist.config.edges import Edge
from dlvpm_dist.maths import metrics


@dataclass(frozen=True)
class Agreement:
    """Pooled over all the patients. An edge uses those who have both its views, and is left
    out if they are too few to orthogonalise its DLVs."""

    edges: list[Edge]
    patients: list[int]
    correlations: np.ndarray  # [edges, dlvs]
    redundancy_free: np.ndarray  # [edges, dlvs]
    redundancy: dict[str, float]

    @classmethod
    def of(cls, scores: np.ndarray, views: Sequence[str], edges: Sequence[Edge]) -> "Agreement":
        """scores [views, patients, dlvs], with NaN where a patient lacks a view."""
        n_dlvs = scores.shape[2]
        present = ~np.isnan(scores[:, :, 0])
        kept, patients, plain, free = [], [], [], []
        for edge in edges:
            a, b = views.index(edge.a), views.index(edge.b)
            both = present[a] & present[b]
            if both.sum() >= n_dlvs + 2:
                kept.append(edge)
                patients.append(int(both.sum()))
                plain.append(metrics.correlations(scores[a, both], scores[b, both]))
                free.append(metrics.redundancy_free_correlations(scores[a, both], scores[b, both]))
        redundancy = {
            view: metrics.redundancy(scores[i, present[i]])
            for i, view in enumerate(views)
            if present[i].sum() > 2
        }
        shape = (len(kept), n_dlvs)
        return cls(kept, patients, np.reshape(plain, shape), np.reshape(free, shape), redundancy)

    @property
    def score(self) -> float:
        """The headline: the redundancy-free mean over DLVs and, by their weights, edges."""
        return self._mean(self.redundancy_free)

    @property
    def mean_correlation(self) -> float:
        """The paper's plain mean, which a repeated factor would inflate."""
        return self._mean(self.correlations)

    def _mean(self, values: np.ndarray) -> float:
        weights = [edge.weight for edge in self.edges]
        return float(np.average(values.mean(1), weights=weights)) if weights else np.nan

    def as_json(self) -> dict[str, Any]:
        columns = (self.edges, self.patients, self.correlations, self.redundancy_free)
        return {
            "score": self.score if self.edges else None,
            "mean_correlation": self.mean_correlation if self.edges else None,
            "redundancy": self.redundancy,
            "edges": [
                {
                    "views": [edge.a, edge.b],
                    "weight": edge.weight,
                    "patients": patients,
                    "correlations": plain.tolist(),
                    "redundancy_free": free.tolist(),
                }
                for edge, patients, plain, free in zip(*columns, strict=True)
            ],
        }
