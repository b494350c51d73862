"""What the stages of one command share: the job, its folder, the machines and the tracker."""

import platform
import posixpath
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from importlib.metadata import version
from typing import Any

from dlvpm_dist import __version__, storage
from dlvpm_dist.config.job import Job
from dlvpm_dist.config.loading import dump_job
from dlvpm_dist.config.model import EncoderSettings
from dlvpm_dist.data.cohort import Cohort
from dlvpm_dist.errors import UserError
from dlvpm_dist.tracking.names import flat_parameters, without_credentials
from dlvpm_dist.tracking.tracker import Tracker
from dlvpm_dist.workflows.compute import Compute
from dlvpm_dist.workflows.fingerprints import fingerprint, with_contents
from dlvpm_dist.workflows.histology_inputs import histology_inputs
from dlvpm_dist.workflows.lock import locked
from dlvpm_dist.workflows.run_folder import RunFolder

_TRAIN_KEYS_WITHOUT_EFFECT = {"device", "checkpoint_seconds"}


class Session:
    cohort: Cohort
    """Set by the prepare stage."""

    def __init__(self, job: Job, folder: str, stack: ExitStack) -> None:
        self.job, self._stack = job, stack
        self.tuned: dict[str, Any] = {}
        self.inputs = {
            "views": {name: with_contents(view) for name, view in job.views.items()},
            "clinical": with_contents(job.clinical),
            "split": with_contents(job.split),
            **histology_inputs(job),
        }
        stack.enter_context(locked(folder))
        self.run = RunFolder(folder)
        self.name = posixpath.basename(storage.locate(folder)[1])
        scratch = self.run.location(".ray")
        # Trials of several workers cannot run without Ray.
        needs_ray = job.workers is None and job.tune and job.tune.workers_per_trial > 1
        workers = job.tune.workers_per_trial if job.tune and needs_ray else job.workers
        self.compute = stack.enter_context(Compute(workers, job.train.device, scratch))

    @cached_property
    def cohort_key(self) -> str:
        job = self.job
        views = {
            name: {
                key: value for key, value in view.items() if key not in EncoderSettings.model_fields
            }
            for name, view in self.inputs["views"].items()
        }
        model = job.model.model_dump(include={"n_dlvs", "shrinkage"})
        inputs = self.inputs | {"views": views}
        return fingerprint(inputs, job.confounds, job.cohort, job.paths, model, job.seed)

    @cached_property
    def prepared_key(self) -> str:
        """A sweep also has a say in the inner split."""
        tune = self.job.tune
        return fingerprint(self.cohort_key, tune.validation) if tune else self.cohort_key

    @cached_property
    def model_key(self) -> str:
        job = self.job
        train = job.train.model_dump(exclude=_TRAIN_KEYS_WITHOUT_EFFECT, exclude_defaults=True)
        encoders = [job.encoder_of(view) for view in job.views]
        return fingerprint(self.cohort_key, job.model, train, encoders, job.tune)

    @cached_property
    def tracker(self) -> Tracker:
        """Its first use opens the MLflow run that is named `self.name`."""
        tracker = Tracker(self.run.folder if self.job.mlflow else None)
        self._stack.callback(tracker.close)
        self._stack.push(lambda kind, *_: tracker.end(self.name, _status(kind)))
        tracker.start(self.name)
        tracker.describe(self.name, flat_parameters(self.job.model_dump(mode="json")), self._tags())
        tracker.text(self.name, "job.yaml", without_credentials(dump_job(self.job)))
        return tracker

    def keep_job(self) -> None:
        """Write the resolved job, with absolute paths, into the run's folder."""
        text = dump_job(self.job)
        with self.run.stage("job", fingerprint(text), ["job.yaml"]):
            storage.write_bytes(self.run.location("job.yaml"), text.encode())

    def _tags(self) -> dict[str, Any]:
        tags = {f"version.{name}": version(name) for name in ("torch", "numpy", "pandas")}
        tags |= {"version.dlvpm-dist": __version__, "version.python": platform.python_version()}
        tags |= {f"data.{name}": fingerprint(view) for name, view in self.inputs["views"].items()}
        return tags | {"data": self.cohort_key, "folder": without_credentials(self.run.folder)}


@contextmanager
def open_session(job: Job, folder: str, overwrite: bool = False) -> Iterator[Session]:
    with ExitStack() as stack:
        session = Session(
            job, folder if storage.is_uri(folder) else storage.locate(folder)[1], stack
        )
        if "apply" in session.run.stages:
            raise UserError(f"{folder} holds the scores of an applied model. Choose another --out.")
        if not overwrite and session.run.key_of("train") not in (None, session.model_key):
            raise UserError(
                f"{folder} holds a finished run of another job or other data. "
                "Choose another --out, or add --overwrite to replace it."
            )
        if overwrite and session.run.key_of("train") == session.model_key:
            session.run.clear("tune")
            session.run.clear("train")
        session.run.refuse_foreign(["job.yaml", "cohort", "model", "scores.parquet"])
        session.compute.check(session.run.folder, job.tune.workers_per_trial if job.tune else 0)
        yield session


def _status(exception: type[BaseException] | None) -> str:
    if exception is None:
        return "FINISHED"
    return "KILLED" if exception is KeyboardInterrupt else "FAILED"
