"""`n_dlvs: auto`: fit too many DLVs on the inner samples, and count those that hold up."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from torch import nn

from dlvpm_dist.analysis.novelty import judge_dlvs, judged_edges
from dlvpm_dist.config.job import Settings
from dlvpm_dist.data.cohort import Cohort
from dlvpm_dist.data.leftover_confounds import without_leftovers
from dlvpm_dist.errors import UserError
from dlvpm_dist.maths.path_ridge import ranks_up_to
from dlvpm_dist.training.fit import Fit
from dlvpm_dist.training.plan import Plan, plan_fit

_FIRST_TRIED, _MOST_TRIED, _SAMPLES_FOR_A_DLV = 12, 96, 4
_SHARE_TO_TRY_MORE, _LEVEL = 0.8, 0.02


def count_dlvs(
    settings: Settings,
    cohort: Cohort,
    fit: Callable[[Plan], Fit],
    modules: Mapping[str, nn.Module] | None = None,
) -> dict[str, Any]:
    """Give the numbers `tried` and `found`, and `n_dlvs`, which is at least 1."""
    layout = cohort.layout
    if not layout.validation:
        raise UserError(
            f"{layout.n_training} training samples are too few to spare any for `n_dlvs: auto`. "
            "Give a number."
        )
    most = _most_dlvs(settings, cohort)
    tried = min(_FIRST_TRIED, most)
    while True:
        plan = plan_fit(settings.with_n_dlvs(tried), cohort, modules, spares_validation=True)
        found = _holding(fit(plan).scores, plan)
        if tried == most or found < _SHARE_TO_TRY_MORE * tried:
            return {"tried": tried, "found": found, "n_dlvs": max(found, 1)}
        tried = min(2 * tried, most)


def _most_dlvs(settings: Settings, cohort: Cohort) -> int:
    """Count the DLVs that the views' ranks, the edges' samples and the batch can bear."""
    rows = cohort.sample.before(cohort.layout.n_inner)
    ranks = np.array(ranks_up_to(_MOST_TRIED, rows.views, rows.present, rows.confounds))
    pairs = [[cohort.views.index(view) for view in edge[:2]] for edge in settings.paths]
    fewest = min(len(cohort.layout.validation), *(rows.present[:, p].all(1).sum() for p in pairs))
    batch_size = settings.train.batch_size or _MOST_TRIED + 2
    most = min(ranks[pairs].min(1).max(), fewest // _SAMPLES_FOR_A_DLV, batch_size - 2)
    return int(max(most, 1))


def _holding(scores: np.ndarray, plan: Plan) -> int:
    layout, views = plan.shards.layout, plan.architecture.views
    held_out = scores[:, layout.n_inner : layout.n_training]
    held_out = without_leftovers(held_out, plan.validation_batches)
    edges = judged_edges(held_out, views, plan.architecture.edges)
    if not edges:
        raise UserError("Too few validation samples have linked views for `n_dlvs: auto`.")
    table = judge_dlvs(scores[:, : layout.n_inner], held_out, views, edges, _LEVEL)
    # Testing in order, up to the second that adds nothing, needs no allowance for all the others.
    is_reached = (~table["holds_up"] & ~table["repeats_earlier"]).cumsum() < 2
    return int((table["holds_up"] & is_reached).sum())
