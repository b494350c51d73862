"""What a job's cohort and model depend on. A stage with an unchanged key is not repeated."""

import sys
from dataclasses import dataclass
from typing import Any, Self

from dlvpm_dist import constants
from dlvpm_dist.config.job import BaseJob
from dlvpm_dist.config.model import EncoderSettings, import_own
from dlvpm_dist.runs.fingerprints import file_fingerprint, fingerprint, with_contents

# These say where and when the work is done, and have no part in its result.
_OF_MACHINES = {"device", "checkpoint_seconds", "trials_at_once", "trials_per_gpu"}
_OF_MACHINES |= {"workers_per_trial"}


@dataclass(frozen=True)
class Keys:
    views: dict[str, dict[str, Any]]
    """Each view's keys but for its encoder's, with fingerprints in place of its files."""
    split: str
    cohort: str
    model: str

    @classmethod
    def of(cls, job: BaseJob, slides: dict[str, str]) -> Self:
        """`slides` names, by view, the files that a histology view's table lists."""
        views = {
            name: {
                k: v
                for k, v in with_contents(view).items()
                if k not in EncoderSettings.model_fields
            }
            | {"listed": slides.get(name)}
            for name, view in job.views.items()
        }
        tables = [with_contents(section) for section in (job.clinical, job.split)]
        split = fingerprint(views, tables, job.cohort, job.seed)
        method = {name: value for name, value in vars(constants).items() if name.isupper()}
        sizes = job.model.n_dlvs, job.model.shrinkage, job.inner_split, job.needs_validation
        cohort = fingerprint(
            split, job.confounds, job.targets, job.paths, job.preset, sizes, method
        )
        fit = [part.model_dump(exclude=_OF_MACHINES) for part in (job.train, job.tune) if part]
        encoders = [job.encoder_of(view) for view in job.views]
        sources = [_source_of(path) for path in job.own_encoder_paths]
        return cls(views, split, cohort, fingerprint(cohort, job.model, fit, encoders, sources))


def _source_of(path: str) -> list[str]:
    """Name the files in which a user's encoder is named and defined."""
    modules = {path.partition(":")[0], getattr(import_own(path), "__module__", "")}
    files = (getattr(sys.modules.get(name), "__file__", None) for name in sorted(modules))
    return [file_fingerprint(file) for file in files if file]
