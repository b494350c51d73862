"""A job's stages, in order."""

import os
import pkgutil
from collections.abc import Mapping
from typing import Any

from dlvpm_dist.config.job import Job
from dlvpm_dist.config.loading import load_job
from dlvpm_dist.workflows.analyze import check_analyses
from dlvpm_dist.workflows.session import open_session
from dlvpm_dist.workflows.terminal import heartbeat, now_doing, say

# Each is the function of that name in the module of that name, and takes the session. It does
# nothing if the job does not ask for it, and skips work that is already done.
STAGES = {
    "tile": "Tiling the slides",
    "pretrain": "Training Twins",
    "embed": "Embedding the tiles",
    "prepare": "Reading and preparing the cohort",
    "tune": "Running the sweep",
    "train": "Fitting the model",
    "cross_validate": "Cross-validating",
    "heatmaps": "Drawing heat maps",
    "compare": "Fitting other methods",
    "analyze": "Running the analyses",
    "report": "Writing the report",
}
_ONLY_FOR_SLIDES = ("tile", "pretrain", "embed")


def run(
    job: str | os.PathLike[str],
    out: str | os.PathLike[str],
    changes: Mapping[str, Any] | None = None,
    *,
    overwrite: bool = False,
) -> None:
    """As `dlvpm run`. `changes` sets job keys, as in `{"model.n_dlvs": 3, "workers": 2}`."""
    run_job(load_job(os.fspath(job), changes or {}), os.fspath(out), overwrite)


def run_job(job: Job, folder: str, overwrite: bool = False, last_stage: str | None = None) -> None:
    """Run the job's stages: all of them, or those up to `last_stage`."""
    with heartbeat("Checking the job"), open_session(job, folder, overwrite) as session:
        for name, description in STAGES.items():
            now_doing(description)
            if job.histology or name not in _ONLY_FOR_SLIDES:
                pkgutil.resolve_name(f"{__package__}.{name}:{name}")(session)
            if name == "prepare":
                session.keep_job()
                if last_stage is None:
                    check_analyses(session)
            if name == last_stage:
                break
        now_doing("Finishing the logs")
        tracker = vars(session).get("tracker")
    say(f"\nThe results are in {folder}")
    if tracker and tracker.enabled and not tracker.server:
        say(f"Open the MLflow dashboard with: dlvpm ui {folder}")
