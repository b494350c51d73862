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
    headline,
    path_matrix,
    projection_scorer,
    scores_of,
    stacked_scores,
    training_rows,
)
from dlvpm_dist.config.job import Settings
from dlvpm_dist.data.cohort import Cohort
from dlvpm_dist.data.rows import Rows
from dlvpm_dist.training.starts import linear_starts

_PENALTIES = (0.001, 0.01, 0.03, 0.1, 0.3, 1, 3, 10)
_FOLDS = 3
_ENOUGH_FOR_ONE_FOLD = 3000


def ridge_scorer(rows: Rows, settings: Settings, penalty: float | None = None) -> Scorer:
    """Without a penalty, views choose their own and weigh their features, by leave-one-out."""
    model = settings.model.model_copy(update={"shrinkage": penalty})
    starts = linear_starts(rows, settings.model_copy(update={"model": model}), len(rows))
    return projection_scorer(rows, [start.weights for start in starts])


def linear(cohort: Cohort, settings: Settings) -> Fitted:
    """Where the default model starts, and what the report sets beside it."""
    scores = scores_of(ridge_scorer(cohort.sample, settings), cohort, cohort.layout.everyone)
    return Fitted(scores, len(cohort.sample), {})


def ridge_cca(cohort: Cohort, settings: Settings) -> Fitted:
    """One penalty for all views, by cross-validation within the training patients."""
    rows = training_rows(cohort)
    fold = np.arange(len(rows)) % _FOLDS
    folds = range(_FOLDS if len(rows) < _ENOUGH_FOR_ONE_FOLD else 1)
    splits = [(rows[fold != k], rows[fold == k]) for k in folds]

    def validated(penalty: float) -> float:
        scores = (stacked_scores(ridge_scorer(a, settings, penalty), b) for a, b in splits)
        return sum(headline(each, settings) for each in scores)

    penalty = max(_PENALTIES, key=validated)
    scores = scores_of(ridge_scorer(rows, settings, penalty), cohort, cohort.layout.everyone)
    return Fitted(scores, len(rows), {"penalty": penalty})


def pls_pm_a(cohort: Cohort, settings: Settings) -> Fitted:
    return _on_cleared_features(partial(fit_pls_pm, mode="A"), cohort, settings)


def pls_pm_b(cohort: Cohort, settings: Settings) -> Fitted:
    return _on_cleared_features(partial(fit_pls_pm, mode="B"), cohort, settings)


def mofa(cohort: Cohort, settings: Settings) -> Fitted:
    return _on_cleared_features(partial(fit_mofa, seed=settings.seed), cohort, settings)


def _on_cleared_features(
    fit: Callable[..., LinearScorer], cohort: Cohort, settings: Settings
) -> Fitted:
    rows = training_rows(cohort)
    effects = ConfoundEffects.of(rows)

    def cleared(some: Rows) -> dict[str, np.ndarray]:
        return dict(zip(cohort.views, effects.removed_from(some).views, strict=True))

    present = dict(zip(cohort.views, rows.present.T, strict=True))
    model = fit(cleared(rows), present, path_matrix(settings), settings.model.n_dlvs)
    everyone = cohort.layout.everyone
    scores = scores_of(lambda some: [*model.transform(cleared(some)).values()], cohort, everyone)
    return Fitted(scores, len(rows), {})
