"""What every comparator is given, and what it gives back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dlvpm_dist.config.job import Settings
from dlvpm_dist.data.cohort import Cohort
from dlvpm_dist.data.rows import Rows
from dlvpm_dist.maths.agreement import Agreement

Scorer = Callable[[Rows], Sequence[np.ndarray]]
"""Gives each view's scores [rows, dlvs], from that view alone."""

_MOST_PATIENTS_HELD, _MOST_CELLS_HELD = 20_000, 2**27


@dataclass(frozen=True)
class Fitted:
    scores: np.ndarray  # [views, patients, dlvs], NaN where a patient lacks a view
    training_patients: int
    chosen: dict[str, Any]
    """What was tuned, on training patients alone."""


@dataclass(frozen=True)
class ConfoundEffects:
    """Each view's regression on the confounds, fitted on training patients."""

    slopes: list[np.ndarray]  # [1 + confounds, columns] each

    @classmethod
    def of(cls, rows: Rows) -> "ConfoundEffects":
        design, pairs = _design(rows), zip(rows.views, rows.present.T, strict=True)
        inverses = ((np.linalg.pinv(design[has], 1e-5), values[has]) for values, has in pairs)
        return cls([(inverse @ values).astype(np.float32) for inverse, values in inverses])

    def removed_from(self, rows: Rows) -> Rows:
        design, each = _design(rows), zip(rows.views, self.slopes, rows.present.T, strict=True)
        views = [np.where(has[:, None], values - design @ s, 0) for values, s, has in each]
        return Rows(rows.index, views, rows.present, rows.confounds)


def _design(rows: Rows) -> np.ndarray:
    return np.hstack([np.ones((len(rows), 1), np.float32), rows.confounds])


def projection_scorer(training: Rows, weights: Sequence[np.ndarray]) -> Scorer:
    """Each view times its weights [features, dlvs], less the confounds' effect in `training`."""

    def projected(rows: Rows) -> Rows:
        views = [values @ own for values, own in zip(rows.views, weights, strict=True)]
        return Rows(rows.index, views, rows.present, rows.confounds)

    effects = ConfoundEffects.of(projected(training))
    return lambda rows: effects.removed_from(projected(rows)).views


def training_rows(cohort: Cohort) -> Rows:
    """For methods that hold their data: all training patients, or a bounded random sample."""
    layout = cohort.layout
    most = min(_MOST_PATIENTS_HELD, _MOST_CELLS_HELD // sum(layout.widths), layout.n_training)
    stop = max(bound for bound in layout.bounds if bound <= most)
    return cohort.shards.load(range(stop)) if stop > len(cohort.sample) else cohort.sample


def stacked_scores(scorer: Scorer, rows: Rows) -> np.ndarray:
    return np.where(rows.present.T[..., None], np.stack(scorer(rows)), np.nan).astype(np.float32)


def scores_of(scorer: Scorer, cohort: Cohort, places: range) -> np.ndarray:
    """[views, places, dlvs], a shard at a time."""
    shards = cohort.shards.read(cohort.layout.shards_within(places))
    return np.concatenate([stacked_scores(scorer, rows) for rows in shards], axis=1)


def headline(scores: np.ndarray, settings: Settings) -> float:
    """The score that tuning raises. Too few patients to give one count as the worst."""
    score = Agreement.of(scores, list(settings.views), settings.paths).score
    return -1.0 if np.isnan(score) else score


def path_matrix(settings: Settings) -> np.ndarray:
    names = list(settings.views)
    matrix = np.zeros((len(names), len(names)))
    for a, b, weight in settings.paths:
        matrix[names.index(a), names.index(b)] = weight
    return matrix + matrix.T
