"""What the classical comparators share: their input, and scoring by a fixed linear map."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from dlvpm_dist.errors import UserError

Arrays = Mapping[str, np.ndarray]
"""By view, in the order of the path matrix: values [samples, features], or presence [samples]."""


@dataclass(frozen=True)
class LinearScorer:
    """Scores each view from that view alone, with unit variance in the training samples."""

    means: dict[str, np.ndarray]
    weights: dict[str, np.ndarray]
    """[features, components]"""

    def transform(self, views: Arrays) -> dict[str, np.ndarray]:
        return {name: (x - self.means[name]) @ self.weights[name] for name, x in views.items()}


def centred_views(
    views: Arrays, present: Arrays, components: int
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """Each view's means, and its centred values with zeros for the samples that lack it."""
    means, centred = {}, {}
    for name, values in views.items():
        has = present[name]
        if components > min(has.sum() - 1, values.shape[1]):
            raise UserError(
                f"{name} has {has.sum()} training samples and {values.shape[1]} features, too "
                f"few for a linear method to find {components} components. Lower model.n_dlvs."
            )
        means[name] = values[has].mean(axis=0, dtype=np.float64)
        centred[name] = np.where(has[:, None], values - means[name], 0)
    return means, centred


def unit_variance(weights: np.ndarray, centred: np.ndarray, patients: int) -> np.ndarray:
    spread = np.linalg.norm(centred @ weights, axis=0) / np.sqrt(patients)
    return weights / np.where(spread > 0, spread, 1)
