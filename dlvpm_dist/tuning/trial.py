"""One trial: a fit on the inner training patients, scored on the inner validation patients."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch

from dlvpm_dist.config.job import Job
from dlvpm_dist.data.cohort import Cohort
from dlvpm_dist.data.stored_cohort import load_cohort
from dlvpm_dist.errors import UserError
from dlvpm_dist.maths.agreement import Agreement
from dlvpm_dist.training.checkpoint import Checkpoint
from dlvpm_dist.training.fit import Fit, fit
from dlvpm_dist.training.plan import plan_fit
from dlvpm_dist.training.worker import Record, Worker
from dlvpm_dist.tuning.space import job_with

Trainer = Callable[[Callable[[Worker], Fit], Callable[[Record], None]], Fit]
"""Calls a function on one or more workers, and hands their records to another."""


@dataclass(frozen=True)
class Sweep:
    """What all trials share. The test rows of its cohort are the inner validation patients."""

    job: Job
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
    """Passes on the epochs that were scored. The last record has the phase "outcome", with
    either `held_out` or `error`."""
    started = time.perf_counter()

    def report(record: Record) -> None:
        if "held_out" in record or record["phase"] == "outcome":
            on_record(record | {"trial_seconds": time.perf_counter() - started})

    try:
        job, cohort = job_with(sweep.job, trial.settings), sweep.cohort()
        plan = plan_fit(job, cohort, in_trial=True)
        result = train(partial(fit, plan, checkpoint=trial.checkpoint), report)
        scores = result.scores[:, cohort.layout.n_training :]
        agreement = Agreement.of(scores, cohort.views, job.paths).as_json()
        outcome = {"epoch": result.choice.epochs, "held_out": agreement}
    except (UserError, torch.OutOfMemoryError, MemoryError) as error:
        outcome = {"error": str(error)}
    report({"phase": "outcome", **outcome})
