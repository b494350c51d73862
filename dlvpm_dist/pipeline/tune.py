"""The tune stage: compare settings on an inner split of the training samples."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from dlvpm_dist import storage
from dlvpm_dist.compute import Compute
from dlvpm_dist.config.job import BaseJob
from dlvpm_dist.console.messages import now_doing, say
from dlvpm_dist.console.results import show_trials
from dlvpm_dist.data.cohort import Cohort
from dlvpm_dist.errors import UserError
from dlvpm_dist.pipeline.trial_log import TrialLog
from dlvpm_dist.runs.folder import Draft, RunFolder
from dlvpm_dist.tracking.tracker import Tracker
from dlvpm_dist.training.worker import Record
from dlvpm_dist.tuning.ledger import Ledger, rank_key
from dlvpm_dist.tuning.search import search_of
from dlvpm_dist.tuning.space import TRIALS, best_settings, own_settings
from dlvpm_dist.tuning.trial import Sweep, common_starts, run_trial, solve_start


class _Stopped(Exception):
    pass


def tune(
    job: BaseJob,
    cohort: Cohort,
    folder: RunFolder,
    key: str,
    compute: Compute,
    tracker: Tracker,
    again: bool,
) -> dict[str, Any]:
    """Run the job's sweep, if it has one, and return the best trial's settings."""
    if job.tune is None:
        folder.drop("tune")
        return {}
    now_doing("Running the sweep")
    folder.ensure("tune", key, partial(_sweep, job, cohort, compute, tracker), ["cohort"], again)
    results = storage.read_json(folder.location(TRIALS))
    show_trials(sorted(results["trials"], key=rank_key, reverse=True))
    return best_settings(results)


def _sweep(job: BaseJob, cohort: Cohort, compute: Compute, tracker: Tracker, draft: Draft) -> None:
    assert job.tune
    search = search_of(job.tune, job.seed, own_settings(job, job.tune.space))
    log = TrialLog(tracker, search.size)
    ledger = Ledger(draft.location("tuning/trials"), search, job.tune.asha, log.record, log.end)
    sweep = Sweep(job, cohort.shards.folder, cohort.pretrained, draft.scratch())
    starts = {
        key: compute.submit(solve_start, sweep, own, compute.device, on_device=True)
        for key, own in common_starts(job, (settings for _, settings in search.planned)).items()
    }
    if compute.workers:
        _run_on_ray(replace(sweep, starts=starts), ledger, compute, draft.location("tuning/ray"))
    else:
        sweep.starts = starts
        _run_in_turn(sweep, ledger, compute)
    if (best := ledger.best) is None:
        draft.clear()
        error = ledger.summaries[0]["error"] or "too few samples are left for validation"
        raise UserError(f"No trial of the sweep gave a score. The first failed thus: {error}")
    storage.write_json(draft.location(TRIALS), {"best": best["name"], "trials": ledger.summaries})
    log.log_best(best)


def _run_in_turn(sweep: Sweep, ledger: Ledger, compute: Compute) -> None:
    def note(name: str, record: Record) -> None:
        ledger.note(name, record)
        if name in ledger.ended:
            raise _Stopped

    while trial := ledger.next_trial():
        with suppress(_Stopped):
            run_trial(sweep, *trial, compute.train, partial(note, trial[0]))


def _run_on_ray(sweep: Sweep, ledger: Ledger, compute: Compute, out: str) -> None:
    from dlvpm_dist.runtime.tune import tune_on_ray

    options = sweep.job.tune
    assert options
    is_plain = options.workers_per_trial == 1
    allocation = compute.allocation if is_plain else compute.allocate(options.workers_per_trial)
    on_a_gpu = options.trials_per_gpu if allocation.gpus and is_plain else 1
    while True:
        ledger.make_room(shares_gpus=on_a_gpu > 1)
        tune_on_ray(sweep, ledger, allocation, on_a_gpu, compute.scratch, out)
        if not ledger.must_pause:
            return
        on_a_gpu //= 2
        say(f"A trial ran out of GPU memory. Going on with {on_a_gpu} on each GPU.")
