"""One trial: a fit on the inner training samples, scored on the inner validation samples."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import torch

from dlvpm_dist import storage
from dlvpm_dist.config.job import BaseJob
from dlvpm_dist.data.cohort import Cohort
from dlvpm_dist.data.stored_cohort import load_cohort
from dlvpm_dist.errors import UserError
from dlvpm_dist.maths.devices import choose_device
from dlvpm_dist.training.checkpoint import Checkpoint
from dlvpm_dist.training.fit import select
from dlvpm_dist.training.plan import plan_fit, started_views
from dlvpm_dist.training.starts import ClosedForm
from dlvpm_dist.training.worker import Record, Trainer
from dlvpm_dist.tuning.search import Settings
from dlvpm_dist.tuning.space import job_with


@dataclass
class Sweep:
    """What all trials share."""

    job: BaseJob
    cohort_folder: str
    pretrained: Any
    checkpoints: str
    starts: dict[Any, Callable[[], bytes]] = field(default_factory=dict)
    """The closed forms that several trials have in common, by `start_key`."""

    @cached_property
    def cohort(self) -> Cohort:
        return replace(load_cohort(self.cohort_folder), pretrained=self.pretrained)


def start_key(job: BaseJob) -> tuple[int, float | None] | None:
    """Name a trial's closed form, if it has one."""
    return (job.model.n_dlvs, job.model.shrinkage) if any(started_views(job)) else None


def common_starts(job: BaseJob, planned: Iterable[Settings]) -> dict[Any, BaseJob]:
    """Find the closed forms that more than one trial needs, each with a job that has it."""
    jobs = defaultdict(list)
    for settings in planned:
        with suppress(UserError):  # The trial itself will say so.
            own = job_with(job, settings)
            jobs[start_key(own)].append(own)
    return {key: same[0] for key, same in jobs.items() if key and len(same) > 1}


def solve_start(sweep: Sweep, job: BaseJob, device: str) -> bytes:
    return ClosedForm.guided(job, sweep.cohort).solved_for_trials(
        sweep.cohort, choose_device(device)
    )


def run_trial(
    sweep: Sweep, name: str, settings: Settings, train: Trainer, on_record: Callable[[Record], None]
) -> None:
    """Run a trial, and pass on the epochs that were validated.

    The last record has the phase "outcome", with either `validation` or `error`.
    """
    started = time.perf_counter()

    def report(record: Record) -> None:
        if "validation" in record or record["phase"] == "outcome":
            on_record(record | {"trial_seconds": time.perf_counter() - started})

    try:
        job = job_with(sweep.job, settings)
        start = sweep.starts.get(start_key(job), lambda: None)()
        plan = plan_fit(job, sweep.cohort, in_trial=True, shared_start=start)
        checkpoint = Checkpoint(storage.join(sweep.checkpoints, name), job.train.checkpoint_seconds)
        choice = train(partial(select, plan, checkpoint=checkpoint), report)
        outcome = {
            "epoch": choice.epochs,
            "blend": choice.mix.blend,
            "validation": choice.validation or {},
        }
    except (UserError, torch.OutOfMemoryError, MemoryError) as error:
        outcome = {"error": str(error), "out_of_memory": isinstance(error, torch.OutOfMemoryError)}
    torch.cuda.empty_cache()  # The process goes on to another trial, beside its neighbours.
    report({"phase": "outcome", **outcome})
