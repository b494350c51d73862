"""A job's stages, in order. Each skips the work that is already done."""

import os
import platform
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from importlib.metadata import version
from typing import Any

from dlvpm_dist import storage
from dlvpm_dist.analysis.finished_run import FinishedRun
from dlvpm_dist.compute import Compute
from dlvpm_dist.config.loading import dump_job
from dlvpm_dist.console.messages import heartbeat, now_doing, say
from dlvpm_dist.errors import UserError
from dlvpm_dist.interrupts import ending_on_sigterm
from dlvpm_dist.pipeline.analyze import analyze
from dlvpm_dist.pipeline.check import check_folder, check_job
from dlvpm_dist.pipeline.compare import compare
from dlvpm_dist.pipeline.cross_validate import cross_validate
from dlvpm_dist.pipeline.job import Job, load_job
from dlvpm_dist.pipeline.prepare import Embedded, prepare, read_views
from dlvpm_dist.pipeline.report import report
from dlvpm_dist.runs.fingerprints import fingerprint
from dlvpm_dist.runs.folder import RunFolder
from dlvpm_dist.runs.keys import Keys
from dlvpm_dist.tracking.names import flat_parameters, without_credentials
from dlvpm_dist.tracking.store import follow_move
from dlvpm_dist.tracking.tracker import RunDescription, Tracker
from dlvpm_dist.tuning.space import job_with
from dlvpm_dist.version import __version__

_OF_SLIDES = ("tile", "pretrain", "embed")


def run(
    job: str | os.PathLike[str],
    out: str | os.PathLike[str],
    changes: Mapping[str, Any] | None = None,
    *,
    overwrite: bool = False,
) -> None:
    """Do as `dlvpm run`. `changes` sets job keys, as in `{"model.n_dlvs": 3, "workers": 2}`."""
    with ending_on_sigterm():
        run_job(load_job(os.fspath(job), changes or {}), os.fspath(out), overwrite)


def run_job(job: Job, out: str, overwrite: bool = False, last_stage: str | None = None) -> None:
    """Run the job's stages: all of them, or those up to `last_stage`.

    A folder that holds a model changes in one step, at the end, and never to one without a model.
    """
    path, for_trial = storage.absolute(out), job.tune.workers_per_trial if job.tune else 1
    workers = for_trial if job.workers is None and for_trial > 1 else job.workers
    with heartbeat("Checking the job"), ExitStack() as stack:
        keys = Keys.of(job, _slide_fingerprints(job))
        folder = stack.enter_context(RunFolder.for_writing(path, by_job=True))
        check_folder(job, keys, folder, overwrite, last_stage)
        follow_move(path)
        tracker = stack.enter_context(_tracker(job, keys, path))
        compute = stack.enter_context(Compute(workers, job.train.device, path))
        compute.check(path)
        folder.holds_back = "train" in folder.stages
        mistakes = _run_stages(job, keys, folder, compute, tracker, overwrite, last_stage)
        is_whole = last_stage in (None, "train") and not mistakes
        if is_kept := folder.holds_back and overwrite and not is_whole:
            say(f"\nThe run in {out} stays as it was, until the new one is whole.")
        elif "train" in folder.stages:
            folder.publish()
        if mistakes:
            raise UserError("\n".join(mistakes))
        now_doing("Finishing the logs")
    if not is_kept:
        say(f"\nThe results are in {out}")
    if tracker.wrote_to_folder:
        say(f"Open the MLflow dashboard with: dlvpm ui {out}")
    elif tracker.page:
        say(f"MLflow has the scores at {tracker.page}")


def _run_stages(
    job: Job,
    keys: Keys,
    folder: RunFolder,
    compute: Compute,
    tracker: Tracker,
    overwrite: bool,
    last_stage: str | None,
) -> list[str]:
    """Return the mistakes of any analyses that failed, which stop nothing else."""
    embedded: dict[str, Embedded] = {}
    partition = None
    if job.histology:  # Other jobs need no slide library.
        from dlvpm_dist.pipeline.histology import embed, heatmaps, pretrain, split, tile

        if last_stage not in _OF_SLIDES and not folder.is_intact("prepare"):
            split.dry_run(job, folder, last_stage)
        slides = tile.tile(job, folder.path, compute)
        if last_stage == "tile":
            return []
        partition, training = split.split(job, slides, folder, keys.split)
        pretrain.pretrain(job, training, folder, keys, compute, tracker)
        if last_stage == "pretrain":
            return []
        embedded = embed.embed(job, slides, training, partition, folder, keys, compute, tracker)
    if last_stage in _OF_SLIDES:
        return []

    read = partial(read_views, job, embedded)
    may_replace = overwrite or not folder.holds_back
    cohort = prepare(job, read, partition, folder, keys.cohort, compute, may_replace)
    check_job(job, cohort, folder, last_stage)
    text = dump_job(job)
    folder.ensure("job", text, lambda d: storage.write_bytes(d.location("job.yaml"), text.encode()))
    if last_stage == "prepare":
        return []

    # These import torch, for which neither preparing nor a mistake in the job should wait.
    from dlvpm_dist.pipeline.count import count
    from dlvpm_dist.pipeline.outcomes import predict_outcomes
    from dlvpm_dist.pipeline.train import train
    from dlvpm_dist.pipeline.tune import tune

    if job.histology:
        cohort = embed.with_twins_layers(cohort, job, embedded)
    job = count(job, cohort, folder, keys.model, compute)
    tuned = tune(job, cohort, folder, keys.model, compute, tracker, overwrite)
    job = job_with(job, tuned) if tuned else job
    embedders = {view: one.embedders for view, one in embedded.items()}
    train(job, tuned, cohort, embedders, folder, keys.model, compute, tracker, overwrite)
    if last_stage == "train":
        return []

    finished = FinishedRun(folder, job, job.own_encoders, cohort)
    predict_outcomes(finished)
    cross_validate(finished, read, compute, tracker)
    if job.histology:
        heatmaps.heatmaps(finished, slides, embedded, compute)
    compare(finished, job.compare, compute, tracker)
    mistakes = analyze(finished, job.analyses, compute)
    report(finished, job.report.color_by, compute, tracker)
    return mistakes


def _slide_fingerprints(job: Job) -> dict[str, str]:
    if not job.histology:
        return {}
    from dlvpm_dist.pipeline.histology.tile import slides_fingerprint

    return {name: slides_fingerprint(view.source) for name, view in job.histology.items()}


def _tracker(job: Job, keys: Keys, path: str) -> Tracker:
    tags = {f"version.{name}": version(name) for name in ("torch", "numpy", "pandas")}
    tags |= {"version.dlvpm-dist": __version__, "version.python": platform.python_version()}
    tags |= {f"data.{name}": fingerprint(view) for name, view in keys.views.items()}
    tags |= {"data": keys.cohort, "folder": without_credentials(path)}
    views = {
        name: (tags[f"data.{name}"], without_credentials(next(iter(view.locations().values()), "")))
        for name, view in job.views.items()
    }
    description = RunDescription(
        job=without_credentials(dump_job(job)),
        parameters=flat_parameters(job.model_dump(mode="json")),
        tags=tags,
        views=views,
        tuned=list(job.tune.space) if job.tune else [],
    )
    return Tracker(path if job.mlflow else None, description)
