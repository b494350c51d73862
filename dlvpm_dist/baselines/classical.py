"""The linear comparators on a prepared cohort. Each sees features cleared of the confounds."""

from collections.abc import Callable
from functools import partial

import numpy as np

from dlvpm_dist.baselines.linear import LinearScorer
from dlvpm_dist.baselines.mofa import fit_mofa
from dlvpm_dist.baselines.pls_pm import fit_pls_pm
from dlvpm_dist.baselines.problem import (
    ConfoundEffects,
    Fitted,
    Scorer,
    held_out_bits,
    projection_scorer,
    scores_of,
    stacked_scores,
    training_rows,
    training_shards,
)
from dlvpm_dist.config.job import Settings
from dlvpm_dist.data.cohort import Cohort
from dlvpm_dist.data.rows import Rows
from dlvpm_dist.maths.path_ridge import LinearStart
from dlvpm_dist.training.starts import ClosedForm, is_solved_exactly
from dlvpm_dist.training.worker import Trainer

_PENALTIES = (10, 3, 1, 0.3, 0.1, 0.03, 0.01, 0.001)
_FOLDS = 3
_ENOUGH_FOR_ONE_FOLD = 3000


def linear_weights(cohort: Cohort, settings: Settings, train: Trainer) -> list[np.ndarray]:
    """The closed form of all training samples, with each view choosing its own penalty."""
    closed_form = ClosedForm.guided(settings, cohort).with_penalty(None)
    if is_solved_exactly(cohort):
        starts = closed_form.solved_exactly(cohort.sample)
    else:
        solve = partial(closed_form.solved_on_workers, cohort.shards)
        starts = train(solve, lambda record: None)
    return [start.weights for start in starts]


def linear(cohort: Cohort, settings: Settings, train: Trainer) -> Fitted:
    """Where the default model starts, and what the report sets beside it."""
    weights = linear_weights(cohort, settings, train)
    scorer = projection_scorer(training_shards(cohort), weights, cohort.shards.confound_mask)
    return Fitted(scores_of(scorer, cohort, cohort.layout.everyone), cohort.layout.n_training, {})


def ridge_cca(cohort: Cohort, settings: Settings, train: Trainer) -> Fitted:
    """One penalty for all views, by cross-validation within the training samples."""
    rows = training_rows(cohort)
    fold = np.arange(len(rows)) % _FOLDS
    folds = range(_FOLDS if len(rows) < _ENOUGH_FOR_ONE_FOLD else 1)
    closed_form = ClosedForm.of(settings)

    def scorer(some: Rows, starts: list[LinearStart]) -> Scorer:
        return projection_scorer([some], [s.weights for s in starts], cohort.shards.confound_mask)

    def validated(fitted: Rows, left_out: Rows) -> list[float]:
        scorers = (scorer(fitted, each) for each in closed_form.solved_for_each(_PENALTIES, fitted))
        return [held_out_bits(stacked_scores(each, left_out), settings) for each in scorers]

    bits = np.sum([validated(rows[fold != k], rows[fold == k]) for k in folds], axis=0)
    penalty = _PENALTIES[bits.argmax()]
    starts = closed_form.with_penalty(penalty).solved_exactly(rows)
    scores = scores_of(scorer(rows, starts), cohort, cohort.layout.everyone)
    return Fitted(scores, len(rows), {"penalty": penalty})


def pls_pm_a(cohort: Cohort, settings: Settings, train: Trainer) -> Fitted:
    return _on_cleared_features(partial(fit_pls_pm, mode="A"), cohort, settings)


def pls_pm_b(cohort: Cohort, settings: Settings, train: Trainer) -> Fitted:
    return _on_cleared_features(partial(fit_pls_pm, mode="B"), cohort, settings)


def mofa(cohort: Cohort, settings: Settings, train: Trainer) -> Fitted:
    return _on_cleared_features(partial(fit_mofa, seed=settings.seed), cohort, settings)


def _on_cleared_features(
    fit: Callable[..., LinearScorer], cohort: Cohort, settings: Settings
) -> Fitted:
    rows = training_rows(cohort)
    effects = ConfoundEffects.of(rows, cohort.shards.confound_mask)

    def cleared(some: Rows) -> dict[str, np.ndarray]:
        return dict(zip(cohort.views, effects.removed_from(some).dense_views, strict=True))

    present = dict(zip(cohort.views, rows.present.T, strict=True))
    model = fit(cleared(rows), present, ClosedForm.of(settings).paths, settings.model.n_dlvs)
    everyone = cohort.layout.everyone
    scores = scores_of(lambda some: [*model.transform(cleared(some)).values()], cohort, everyone)
    return Fitted(scores, len(rows), {})


FITTERS = {fit.__name__: fit for fit in (linear, ridge_cca, pls_pm_a, pls_pm_b, mofa)}
