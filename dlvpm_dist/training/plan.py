"""Everything that a worker needs to fit a path model, with all defaults decided."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import nn

from dlvpm_dist import constants
from dlvpm_dist.config.job import Settings
from dlvpm_dist.data.cohort import Cohort, Shards
from dlvpm_dist.data.splits import FEWEST_IN_VALIDATION
from dlvpm_dist.errors import UserError, naming_view
from dlvpm_dist.maths.path_ridge import LinearStart
from dlvpm_dist.maths.reducer import Reducer
from dlvpm_dist.models.architecture import Architecture
from dlvpm_dist.models.encoders import can_start_at_closed_form
from dlvpm_dist.models.encoders.custom import import_module_factory
from dlvpm_dist.models.path_model import PathModel
from dlvpm_dist.training.loop import Schedule
from dlvpm_dist.training.starts import ClosedForm, is_solved_exactly


@dataclass(frozen=True)
class Plan:
    architecture: Architecture
    modules: Mapping[str, nn.Module]
    pretrained: Mapping[str, Mapping[str, np.ndarray]]
    shards: Shards
    schedule: Schedule
    batch_size: int
    seed: int

    closed_form: ClosedForm
    limits: list[int]
    """The number of DLVs that each view can have."""
    uses_closed_form: bool
    """Whether any encoder starts there."""
    exact_starts: Mapping[range, list[LinearStart]]
    """For a small cohort, by the rows solved on. The workers solve a large one from sums."""
    shared_start: bytes | None
    """For a trial: the inner rows' closed form and sketches, if its sweep has solved them."""

    validates: bool
    """Whether a run on the inner samples comes first, to choose among what follows."""
    validation_batches: np.ndarray
    may_stay_at_start: bool
    may_stop_early: bool
    blends: tuple[float, ...]
    may_extend_start: bool
    patience: int | None
    in_trial: bool
    spares_validation: bool
    """Whether the final fit, too, is on the inner samples alone."""

    @property
    def refines(self) -> bool:
        return self.architecture.refines

    def model(self, reducer: Reducer | None = None) -> PathModel:
        model = PathModel(self.architecture, self.modules, self.seed, reducer)
        model.adopt(self.pretrained)
        model.head.limit_to([np.arange(self.architecture.n_dlvs) < n for n in self.limits])
        return model


def plan_fit(
    settings: Settings,
    cohort: Cohort,
    modules: Mapping[str, nn.Module] | None = None,
    in_trial: bool = False,
    shared_start: bytes | None = None,
    spares_validation: bool = False,
) -> Plan:
    """Decide every default of a fit, and solve a small cohort's closed form.

    `modules` holds encoders given from Python. Those named by import path are made here.
    """
    layout, model, train = cohort.layout, settings.model, settings.train
    architecture = Architecture.of(settings, layout.widths, cohort.shards.confound_owners)
    started = started_views(settings)
    modules = custom_modules(architecture, modules or {}, settings.seed)
    # Building the model here also reports a faulty encoder before any work is done.
    n_default = len(PathModel(architecture, modules).default_encoders)
    can_blend = any(started) and n_default > 0
    fixed_blend = model.blend if can_blend else None
    open_blends = constants.BLENDS if can_blend else (1,)
    blends = open_blends if fixed_blend is None else (fixed_blend,)

    all_blend = can_blend and n_default == len(started) and architecture.objective == "contrastive"
    is_left_to_us = model.blend is None and train.epochs is None and train.patience is None
    is_small = layout.n_training < np.clip(max(layout.widths), *constants.SMALL_COHORT)
    refines = bool(all_blend and is_left_to_us and is_small)
    batch_size = train.batch_size or max(
        _usual_batch_size(layout.n_training, refines), 4 * model.n_dlvs
    )
    epochs = constants.REFINING_EPOCHS if refines else train.epochs
    may_stop_early = train.epochs is None or train.patience is not None
    if epochs is None:
        epochs = _default_epochs(layout.n_training / batch_size, all(started))
    if fixed_blend == 0 and all(started):
        epochs = 0
    may_stay = all(started) and (not epochs or (not fixed_blend and (can_blend or may_stop_early)))

    if train.patience and not layout.validation:
        raise UserError(
            f"train.patience needs {FEWEST_IN_VALIDATION} validation samples or more, and "
            f"{layout.n_training} training samples cannot spare them. Set train.epochs instead."
        )
    has_choice = bool(epochs) and (may_stop_early or len(blends) > 1)
    plan = Plan(
        architecture.model_copy(update={"refines": refines}),
        modules,
        cohort.pretrained,
        cohort.shards,
        Schedule(epochs, train.learning_rate, train.decay),
        batch_size,
        settings.seed,
        closed_form := ClosedForm.guided(settings, cohort),
        closed_form.limits(cohort.sample),
        uses_closed_form=any(started),
        exact_starts={},
        shared_start=shared_start,
        validates=bool(layout.validation) and (has_choice or in_trial),
        validation_batches=cohort.batches(layout.validation),
        may_stay_at_start=may_stay,
        may_stop_early=may_stop_early,
        blends=blends,
        may_extend_start=all_blend,
        patience=train.patience,
        in_trial=in_trial,
        spares_validation=spares_validation,
    )
    if any(started) and is_solved_exactly(cohort) and not shared_start:
        return _with_exact_starts(plan, cohort)
    return plan


def started_views(settings: Settings) -> list[bool]:
    """Mark the views whose encoders start at the closed form."""
    names = (settings.encoder_of(view).encoder for view in settings.views)
    return [can_start_at_closed_form(n) and settings.model.start == "closed_form" for n in names]


def _usual_batch_size(n_training: int, refines: bool) -> int:
    if refines:
        return constants.REFINING_BATCH_SIZE
    is_large = n_training >= constants.SAMPLES_FOR_LARGE_BATCH
    return constants.LARGE_BATCH_SIZE if is_large else constants.BATCH_SIZE


def _default_epochs(steps_in_epoch: float, is_started: bool) -> int:
    steps = constants.STEPS_FROM_CLOSED_FORM if is_started else constants.STEPS_FROM_RANDOM
    return int(np.clip(steps / steps_in_epoch, *constants.EPOCH_RANGE))


def _with_exact_starts(plan: Plan, cohort: Cohort) -> Plan:
    layout, n_components = cohort.layout, constants.REFINING_COMPONENTS * plan.refines
    solve = partial(plan.closed_form.solved_exactly, n_components=n_components)
    is_inner_only = plan.in_trial or plan.spares_validation
    starts = {} if is_inner_only else {layout.training: solve(cohort.sample)}
    if plan.validates or is_inner_only:
        try:
            starts[layout.inner] = solve(cohort.sample.before(layout.n_inner))
        except UserError:  # A view has just enough rank, and none to spare for validation.
            if is_inner_only:
                raise
            return replace(plan, validates=False, exact_starts=starts)
    return replace(plan, exact_starts=starts)


def custom_modules(
    architecture: Architecture, given: Mapping[str, nn.Module], seed: int = 0
) -> dict[str, nn.Module]:
    modules = dict(given)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        for view, own in architecture.custom_encoders.items():
            if view not in modules:
                with naming_view(view):
                    width = architecture.widths[view]
                    modules[view] = import_module_factory(own.encoder, width, own.encoder_options)
    return modules
