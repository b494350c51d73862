"""The tune stage: compare settings on an inner split of the training samples."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from dlvpm_dist import storage
from dlvpm_dist.config.tune import Tune
from dlvpm_dist.errors import UserError
from dlvpm_dist.training.checkpoint import Checkpoint
from dlvpm_dist.training.worker import Record
from dlvpm_dist.tuning.ledger import Ledger
from dlvpm_dist.tuning.space import trial_settings
from dlvpm_dist.tuning.trial import Sweep, Trial, run_trial
from dlvpm_dist.workflows.session import Session
from dlvpm_dist.workflows.trial_log import TrialLog, show_trials


class _Stopped(Exception):
    pass


def tune(session: Session) -> None:
    """Leaves the best trial's settings in `session.tuned`, for the refit."""
    run, options = session.run, session.job.tune
    if options is None:
        run.clear("tune")
        return
    if not run.is_done("tune", session.model_key):
        with run.stage("tune", session.model_key, ["tuning"], made_from=["prepare"]):
            _sweep(session, options)
        storage.remove(run.location("tuning", "checkpoints"))
    results = storage.read_json(run.location("tuning", "trials.json"))
    show_trials(results)
    best = next(trial for trial in results["trials"] if trial["name"] == results["best"])
    session.tuned = best["settings"]


def _sweep(session: Session, options: Tune) -> None:
    job, place = session.job, partial(session.run.location, "tuning")
    if not session.cohort.layout.validation:
        raise UserError(
            f"{session.cohort.layout.n_training} training samples are too few to spare any for "
            "comparing trials. Raise tune.validation, lower n_dlvs, or remove `tune`."
        )
    settings = trial_settings(options, job.seed)
    log = TrialLog(session, settings)
    ledger = Ledger(place("trials"), settings, options.asha, log.record, log.end)
    trials = []
    for name in settings.keys() - ledger.ended:
        location = place("checkpoints", f"{name.replace(' ', '_')}.safetensors")
        checkpoint = Checkpoint(location, session.model_key, job.train.checkpoint_seconds)
        trials.append(Trial(name, settings[name], checkpoint))
    trials.sort(key=lambda trial: trial.name)
    sweep = Sweep(job, session.run.location("cohort"), session.cohort.pretrained)
    _run_trials(session, sweep, trials, ledger.goes_on, options)
    if (best := ledger.best) is None:
        error = ledger.summaries[0]["error"] or "too few samples are left for validation"
        raise UserError(f"No trial of the sweep gave a score. The first failed thus: {error}")
    storage.write_json(place("trials.json"), {"best": best["name"], "trials": ledger.summaries})
    log.crown(best)


def _run_trials(
    session: Session,
    sweep: Sweep,
    trials: list[Trial],
    goes_on: Callable[[str, Record], bool],
    options: Tune,
) -> None:
    compute = session.compute
    if compute.workers and trials:
        from dlvpm_dist.runtime.tune import tune_on_ray

        cluster, use_gpu = compute.cluster, compute.use_gpu
        tune_on_ray(sweep, trials, goes_on, options, cluster, use_gpu, compute.scratch)
        return

    def report(name: str, record: Record) -> None:
        if not goes_on(name, record):
            raise _Stopped

    for trial in trials:
        with suppress(_Stopped):
            run_trial(sweep, trial, compute.train, partial(report, trial.name))
