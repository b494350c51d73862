"""How well linked views agree on one set of samples."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dlvpm_dist.config.edges import Edge
from dlvpm_dist.maths import metrics
from dlvpm_dist.maths.matching import MOST_MATCHED, match_samples


@dataclass(frozen=True)
class Agreement:
    """Held-out figures, pooled over samples. An edge uses those that have both its views, and is
    left out if they are too few to orthogonalise its DLVs."""

    edges: list[Edge]
    patients: list[int]
    correlations: np.ndarray  # [edges, dlvs]
    redundancy_free: np.ndarray  # [edges, dlvs]
    redundancy: dict[str, float]
    sample_bits: np.ndarray  # [edges, samples]: NaN for a sample that was not matched on the edge
    edge_foscttm: np.ndarray  # [edges]

    @classmethod
    def of(
        cls,
        scores: np.ndarray,
        views: Sequence[str],
        edges: Sequence[Edge],
        most_matched: int = MOST_MATCHED,
    ) -> Agreement:
        """Measure scores [views, samples, dlvs], which have NaN where a sample lacks a view."""
        n_dlvs = scores.shape[2]
        present = ~np.isnan(scores[:, :, 0])
        kept, patients, plain, free, bits, foscttm = [], [], [], [], [], []
        for edge in edges:
            a, b = views.index(edge.a), views.index(edge.b)
            both = present[a] & present[b]
            if both.sum() >= n_dlvs + 2:
                kept.append(edge)
                patients.append(int(both.sum()))
                plain.append(metrics.correlations(scores[a, both], scores[b, both]))
                free.append(metrics.redundancy_free_correlations(scores[a, both], scores[b, both]))
                matching = match_samples(scores[a, both], scores[b, both], most_matched)
                bits.append(np.full(len(both), np.nan, np.float32))
                bits[-1][np.flatnonzero(both)[matching.rows]] = matching.bits
                foscttm.append(matching.foscttm)
        redundancy = {
            view: metrics.redundancy(scores[i, present[i]])
            for i, view in enumerate(views)
            if present[i].sum() > 2
        }
        shape = (len(kept), n_dlvs)
        return cls(
            kept,
            patients,
            np.reshape(plain, shape),
            np.reshape(free, shape),
            redundancy,
            np.reshape(bits, (len(kept), scores.shape[1])),
            np.array(foscttm),
        )

    @property
    def score(self) -> float:
        """The redundancy-free mean correlation over DLVs and, by their weights, edges."""
        return self._mean(self.redundancy_free)

    @property
    def mean_correlation(self) -> float:
        """The paper's plain mean, which a repeated factor would inflate."""
        return self._mean(self.correlations)

    @property
    def edge_bits(self) -> np.ndarray:
        return np.array([np.nanmean(bits, dtype=np.float64) for bits in self.sample_bits])

    @property
    def bits(self) -> float:
        """What one view says about which sample is its match. Every selection goes by this."""
        return self._mean(self.edge_bits[:, None])

    @property
    def foscttm(self) -> float:
        return self._mean(self.edge_foscttm[:, None])

    def bits_error(self, less: Agreement | None = None) -> float:
        """The standard error of `bits`, or of its difference from another's on the same samples."""
        gains = self.sample_bits - (less.sample_bits if less else 0)
        matched = ~np.isnan(gains)
        influence = np.nan_to_num(gains - np.nanmean(gains, 1)[:, None]) / matched.sum(1)[:, None]
        weights = [edge.weight for edge in self.edges]
        return float(np.linalg.norm(np.average(influence, 0, weights)))

    def bits_interval(self, less: Agreement | None = None) -> tuple[float, float, float]:
        """`bits`, or that difference, with its 95% interval."""
        value, reach = self.bits - (less.bits if less else 0), 1.96 * self.bits_error(less)
        return value, value - reach, value + reach

    def _mean(self, values: np.ndarray) -> float:
        weights = [edge.weight for edge in self.edges]
        return float(np.average(values.mean(1), weights=weights)) if weights else np.nan

    def as_json(self) -> dict[str, Any]:
        edge_bits = self.edge_bits
        overall = ("score", "mean_correlation", "bits", "foscttm")
        return {name: getattr(self, name) if self.edges else None for name in overall} | {
            "redundancy": self.redundancy,
            "edges": [
                {
                    "views": [edge.a, edge.b],
                    "weight": edge.weight,
                    "patients": self.patients[i],
                    "correlations": self.correlations[i].tolist(),
                    "redundancy_free": self.redundancy_free[i].tolist(),
                    "bits": float(edge_bits[i]),
                    "foscttm": float(self.edge_foscttm[i]),
                }
                for i, edge in enumerate(self.edges)
            ],
        }
