"""What every comparator is given, and what it gives back."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dlvpm_dist.config.job import Settings
from dlvpm_dist.data.cohort import Cohort
from dlvpm_dist.data.rows import Rows
from dlvpm_dist.maths.agreement import Agreement
from dlvpm_dist.maths.regression import ConfoundRegression

Scorer = Callable[[Rows], Sequence[np.ndarray]]
"""Gives each view's scores [rows, dlvs], from that view alone."""

_MOST_PATIENTS_HELD, _MOST_CELLS_HELD = 20_000, 2**27


@dataclass(frozen=True)
class Fitted:
    scores: np.ndarray  # [views, samples, dlvs], NaN where a sample lacks a view
    training_patients: int
    chosen: dict[str, Any]
    """What was tuned, on training samples alone."""


@dataclass(frozen=True)
class ConfoundEffects:
    """Each view's regression on the confounds, fitted on training samples."""

    slopes: list[np.ndarray]  # [1 + confounds, columns] each

    @classmethod
    def of(cls, rows: Rows, mask: np.ndarray) -> ConfoundEffects:
        """`mask` [views, confounds] marks each view's confounds."""
        each = zip(rows.dense_views, rows.present.T, mask, strict=True)
        fits = (
            ConfoundRegression(rows.confounds[has] * own).coefficients(v[has])
            for v, has, own in each
        )
        return cls([fit.astype(np.float32) for fit in fits])

    def removed_from(self, rows: Rows) -> Rows:
        design = np.hstack([np.ones((len(rows), 1), np.float32), rows.confounds])
        each = zip(rows.dense_views, self.slopes, rows.present.T, strict=True)
        cleared = [np.where(has[:, None], values - design @ s, 0) for values, s, has in each]
        return replace(rows, views=[*cleared])


def projection_scorer(
    training: Iterable[Rows], weights: Sequence[np.ndarray], mask: np.ndarray
) -> Scorer:
    """Each view times its weights [features, dlvs], less the confounds' effect in `training`."""

    def projected(rows: Rows) -> Rows:
        return replace(rows, views=[v @ own for v, own in zip(rows.views, weights, strict=True)])

    parts = [vars(projected(rows)).values() for rows in training]
    index, views, present, confounds = zip(*parts, strict=True)
    scores = [np.concatenate(view) for view in zip(*views, strict=True)]
    joined = Rows(np.concatenate(index), [*scores], np.concatenate(present), np.vstack(confounds))
    effects = ConfoundEffects.of(joined, mask)
    return lambda rows: effects.removed_from(projected(rows)).dense_views


def training_shards(cohort: Cohort) -> Iterator[Rows]:
    return cohort.shards.read(cohort.layout.shards_within(cohort.layout.training))


def training_rows(cohort: Cohort) -> Rows:
    """For methods that hold their data: all training samples, or a bounded random draw."""
    layout = cohort.layout
    most = min(_MOST_PATIENTS_HELD, _MOST_CELLS_HELD // sum(layout.widths), layout.n_training)
    stop = max(bound for bound in layout.bounds if bound <= most)
    rows = cohort.shards.load(range(stop)) if stop > len(cohort.sample) else cohort.sample
    return rows.densified()


def stacked_scores(scorer: Scorer, rows: Rows) -> np.ndarray:
    return np.where(rows.present.T[..., None], np.stack(scorer(rows)), np.nan).astype(np.float32)


def scores_of(scorer: Scorer, cohort: Cohort, indices: range) -> np.ndarray:
    """[views, indices, dlvs], a shard at a time."""
    shards = cohort.shards.read(cohort.layout.shards_within(indices))
    return np.concatenate([stacked_scores(scorer, rows) for rows in shards], axis=1)


def held_out_bits(scores: np.ndarray, settings: Settings) -> float:
    """What every comparator's tuning raises. Too few samples to say count as the worst."""
    bits = Agreement.of(scores, list(settings.views), settings.paths).bits
    return -1.0 if np.isnan(bits) else bits
