"""One trial: a fit on the inner training samples, scored on the inner validation samples."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch

from dlvpm_dist.config.job import BaseJob
from dlvpm_dist.data.cohort import Cohort
from dlvpm_dist.data.stored_cohort import load_cohort
from dlvpm_dist.errors import UserError
from dlvpm_dist.training.checkpoint import Checkpoint
from dlvpm_dist.training.fit import select
from dlvpm_dist.training.plan import plan_fit
from dlvpm_dist.training.worker import Record, Trainer
from dlvpm_dist.tuning.space import job_with


@dataclass(frozen=True)
class Sweep:
    """What all trials share."""

    job: BaseJob
    folder: str
    pretrained: Any

    def cohort(self) -> Cohort:
        return replace(load_cohort(self.folder), pretrained=self.pretrained)


@dataclass(frozen=True)
class Trial:
    name: str
    settings: dict[str, Any]
    checkpoint: Checkpoint


def run_trial(
    sweep: Sweep, trial: Trial, train: Trainer, on_record: Callable[[Record], None]
) -> None:
    """Run a trial, and pass on the epochs that were validated.

    The last record has the phase "outcome", with either `validation` or `error`.
    """
    started = time.perf_counter()

    def report(record: Record) -> None:
        if "validation" in record or record["phase"] == "outcome":
            on_record(record | {"trial_seconds": time.perf_counter() - started})

    try:
        plan = plan_fit(job_with(sweep.job, trial.settings), sweep.cohort(), in_trial=True)
        choice = train(partial(select, plan, checkpoint=trial.checkpoint), report)
        outcome = {
            "epoch": choice.epochs,
            "blend": choice.mix.blend,
            "validation": choice.validation or {},
        }
    except (UserError, torch.OutOfMemoryError, MemoryError) as error:
        outcome = {"error": str(error)}
    report({"phase": "outcome", **outcome})
