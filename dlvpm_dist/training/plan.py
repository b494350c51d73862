"""Everything that a worker needs to fit a path model, with all defaults decided."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import nn

from dlvpm_dist.config.job import Settings
from dlvpm_dist.data.cohort import Cohort, Shards
from dlvpm_dist.errors import UserError, naming_view
from dlvpm_dist.maths.path_ridge import LinearStart
from dlvpm_dist.maths.reducer import Reducer
from dlvpm_dist.models.architecture import Architecture
from dlvpm_dist.models.encoders import can_start_at_closed_form
from dlvpm_dist.models.encoders.custom import import_module_factory
from dlvpm_dist.models.path_model import PathModel
from dlvpm_dist.training.loop import Schedule
from dlvpm_dist.training.starts import linear_starts, require_rank

_PARTIAL_BLEND, _PATIENTS_FOR_BLEND = 0.2, 300
_LARGE_COHORT = 10_000
_FEWEST_IN_VALIDATION = 20


@dataclass(frozen=True)
class Plan:
    architecture: Architecture
    modules: Mapping[str, nn.Module]
    pretrained: Mapping[str, Mapping[str, np.ndarray]]
    shards: Shards
    schedule: Schedule
    batch_size: int
    seed: int
    validates: bool
    """Whether a run on the inner training patients comes first, to choose where to stop."""
    patience: int | None
    blends: tuple[float, ...]
    """Those to choose from. The first stands unless another is clearly better."""
    starts: list[LinearStart] | None
    inner_starts: list[LinearStart] | None
    in_trial: bool
    """Then the curve follows the cohort's held-out rows, which are the sweep's validation set."""

    def model(self, reducer: Reducer | None = None, inner: bool = False) -> PathModel:
        model = PathModel(self.architecture, self.modules, self.seed, reducer)
        model.adopt(self.pretrained)
        if starts := self.inner_starts if inner else self.starts:
            model.start_at(starts)
        return model


def plan_fit(
    settings: Settings,
    cohort: Cohort,
    modules: Mapping[str, nn.Module] | None = None,
    in_trial: bool = False,
) -> Plan:
    """`modules` holds encoders given from Python. Those named by import path are made here."""
    layout, model, train = cohort.layout, settings.model, settings.train
    architecture = Architecture.of(settings, layout.widths, layout.n_confounds)
    names = [encoder.encoder for encoder in architecture.encoders.values()]
    started = [can_start_at_closed_form(name) and model.start == "closed_form" for name in names]

    batch_size = train.batch_size or max(
        128 if layout.n_training < _LARGE_COHORT else 512, 4 * model.n_dlvs
    )
    scarce = layout.n_training < max(1000, *layout.widths)
    steps, fewest, most = (1500, 4, 40 if scarce else 120) if all(started) else (6000, 8, 200)
    enough = int(np.clip(steps * batch_size // layout.n_training, fewest, most))
    epochs = enough if train.epochs is None else train.epochs

    modules = custom_modules(architecture, modules or {}, settings.seed)
    blends: tuple[float, ...] = (1,)
    # Building the model here also reports a faulty encoder before any work is done.
    if PathModel(architecture, modules).can_blend and model.start == "closed_form":
        share = round(_PARTIAL_BLEND * min(1, layout.n_training / _PATIENTS_FOR_BLEND) ** 2, 2)
        blends = (share, 1) if scarce else (1, share)
        blends = blends if model.blend is None else (model.blend,)

    plan = Plan(
        architecture,
        modules,
        cohort.pretrained,
        cohort.shards,
        Schedule(epochs, train.learning_rate, train.decay),
        batch_size,
        settings.seed,
        _validates(settings, cohort) and not (in_trial and train.patience is None),
        train.patience,
        blends,
        starts=None,
        inner_starts=None,
        in_trial=in_trial,
    )
    if not any(started):
        require_rank(cohort.sample, settings)
        return plan
    starts, inner_starts = linear_starts(cohort.sample, settings, layout.n_training), None
    if plan.validates:
        inner = cohort.sample[: int(np.searchsorted(cohort.sample.index, layout.n_inner))]
        try:
            # In a large cohort the sample holds no validation patient, and serves twice.
            same = len(inner) == len(cohort.sample)
            inner_starts = starts if same else linear_starts(inner, settings, layout.n_inner)
        except UserError:  # A view has just enough rank, and none to spare for validation.
            return replace(plan, validates=False, starts=starts)
    return replace(plan, starts=starts, inner_starts=inner_starts)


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


def _validates(settings: Settings, cohort: Cohort) -> bool:
    train, layout = settings.train, cohort.layout
    needed = max(_FEWEST_IN_VALIDATION, 2 * (settings.model.n_dlvs + 1))
    possible = len(layout.validation) >= needed
    if train.patience and not possible:
        raise UserError(
            f"train.patience needs {needed} validation patients, and a fifth of the training "
            f"patients is only {len(layout.validation)}. Set train.epochs instead."
        )
    return possible and train.epochs != 0 and (train.epochs is None or train.patience is not None)
