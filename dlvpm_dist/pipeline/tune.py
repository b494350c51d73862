"""The tune stage: compare settings on an inner split of the training samples."""

from contextlib import suppress
from functools import partial
from typing import Any

from dlvpm_dist import storage
from dlvpm_dist.compute import Compute
from dlvpm_dist.config.job import BaseJob
from dlvpm_dist.console.messages import now_doing
from dlvpm_dist.console.results import show_trials
from dlvpm_dist.data.cohort import Cohort
from dlvpm_dist.errors import UserError
from dlvpm_dist.pipeline.trial_log import TrialLog
from dlvpm_dist.runs.folder import Draft, RunFolder
from dlvpm_dist.tracking.tracker import Tracker
from dlvpm_dist.training.checkpoint import Checkpoint
from dlvpm_dist.training.worker import Record
from dlvpm_dist.tuning.ledger import Ledger, standing
from dlvpm_dist.tuning.space import TRIALS, best_settings, trial_settings
from dlvpm_dist.tuning.trial import Sweep, Trial, run_trial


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
    sweep = Sweep(job, cohort.shards.folder, cohort.pretrained)
    folder.ensure("tune", key, partial(_sweep, sweep, compute, tracker), ["cohort"], again)
    results = storage.read_json(folder.location(TRIALS))
    show_trials(sorted(results["trials"], key=standing, reverse=True))
    return best_settings(results)


def _sweep(sweep: Sweep, compute: Compute, tracker: Tracker, draft: Draft) -> None:
    job, options = sweep.job, sweep.job.tune
    assert options
    settings = trial_settings(options, job.seed)
    log = TrialLog(tracker, settings)
    ledger = Ledger(draft.location("tuning/trials"), settings, options.asha, log.record, log.end)
    trials = [
        Trial(name, own, Checkpoint(draft.scratch(name), job.train.checkpoint_seconds))
        for name, own in settings.items()
        if name not in ledger.ended
    ]

    def note(name: str, record: Record) -> None:
        ledger.note(name, record)
        if name in ledger.ended:
            raise _Stopped

    if compute.workers and trials:
        from dlvpm_dist.runtime.tune import tune_on_ray

        cluster, use_gpu = compute.cluster, compute.use_gpu
        tune_on_ray(sweep, trials, ledger, options, cluster, use_gpu, compute.scratch)
    else:
        for trial in trials:
            with suppress(_Stopped):
                run_trial(sweep, trial, compute.train, partial(note, trial.name))
    if (best := ledger.best) is None:
        draft.clear()
        error = ledger.summaries[0]["error"] or "too few samples are left for validation"
        raise UserError(f"No trial of the sweep gave a score. The first failed thus: {error}")
    storage.write_json(draft.location(TRIALS), {"best": best["name"], "trials": ledger.summaries})
    log.crown(best)
