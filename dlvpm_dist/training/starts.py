"""Closed-form solutions on a cohort's sample: the encoders' start, and sparse feature sets."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dlvpm_dist.config.job import Settings
from dlvpm_dist.data.rows import Rows
from dlvpm_dist.errors import UserError
from dlvpm_dist.maths.path_ridge import LinearStart, RankError, check_ranks, path_ridge

_ELIMINATION_ROUNDS = 3


def linear_starts(sample: Rows, settings: Settings, population: int) -> list[LinearStart]:
    """`population` counts the patients whom the sample stands for."""
    starts = _solve(sample, sample.views, settings)
    return [replace(start, patients=start.patients * population // len(sample)) for start in starts]


def require_rank(sample: Rows, settings: Settings) -> None:
    """Refuse more DLVs than a view has independent directions."""
    try:
        check_ranks(sample.views, sample.present, sample.confounds, settings.model.n_dlvs)
    except RankError as error:
        raise _too_many_dlvs(error, settings) from None


def select_features(settings: Settings, sample: Rows) -> dict[str, np.ndarray]:
    """For views with `sparsity`: the columns left by recursive elimination of weak weights."""
    sparsity = [view.sparsity for view in settings.views.values()]
    kept = [np.arange(view.shape[1]) for view in sample.views]
    for turn in range(1, _ELIMINATION_ROUNDS + 1):
        views = [view.take(columns, 1) for view, columns in zip(sample.views, kept, strict=True)]
        for i, start in enumerate(_solve(sample, views, settings)):
            share = (1 - sparsity[i]) ** (turn / _ELIMINATION_ROUNDS)
            count = max(round(share * sample.views[i].shape[1]), settings.model.n_dlvs)
            weights = start.weights * views[i][sample.present[:, i]].std(0)[:, None]
            # Each DLV has an equal say, so that a weak one keeps its features too.
            strength = np.linalg.norm(weights / np.linalg.norm(weights, axis=0), axis=1)
            kept[i] = kept[i][np.sort(np.argsort(-strength, kind="stable")[:count])]
    return {name: kept[i] for i, name in enumerate(settings.views) if sparsity[i]}


def _solve(sample: Rows, views: Sequence[np.ndarray], settings: Settings) -> list[LinearStart]:
    names, model = list(settings.views), settings.model
    edges = [(names.index(a), names.index(b), weight) for a, b, weight in settings.paths]
    try:
        return path_ridge(
            views, sample.present, sample.confounds, edges, model.n_dlvs, model.shrinkage
        )
    except RankError as error:
        raise _too_many_dlvs(error, settings) from None


def _too_many_dlvs(error: RankError, settings: Settings) -> UserError:
    after = " once the confounds are removed" if settings.confounds else ""
    return UserError(
        f"View '{list(settings.views)[error.view]}' has only {error.rank} independent directions "
        f"in the training patients{after}, too few for {settings.model.n_dlvs} DLVs. Lower n_dlvs."
    )
