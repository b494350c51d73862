"""The job that a trial stands for."""

from collections.abc import Iterable, Mapping
from typing import Any

from dlvpm_dist.config.job import BaseJob
from dlvpm_dist.config.loading import validated
from dlvpm_dist.errors import UserError, suggestion

TRIALS = "tuning/trials.json"
MODEL_READS = ("cohort", TRIALS)
"""The files of a run on which a fitted model depends."""


def best_settings(results: Mapping[str, Any]) -> dict[str, Any]:
    """Give the keys that the best trial set, from the content of trials.json."""
    return next(one["settings"] for one in results["trials"] if one["name"] == results["best"])


def own_settings(job: BaseJob, keys: Iterable[str]) -> dict[str, Any]:
    """Give the values that these keys have in the job itself."""
    sections: dict[str, Any] = {"model": job.model, "train": job.train}
    sections |= {f"views.{view}": job.encoder_of(view) for view in job.views}
    parts = {key: key.rpartition(".") for key in keys}
    return {
        key: getattr(sections.get(where), name, None) for key, (where, _, name) in parts.items()
    }


def job_with[J: BaseJob](job: J, settings: Mapping[str, Any]) -> J:
    """Give the job that a trial stands for."""
    given = job.model_dump(mode="json", exclude_unset=True)
    for key, value in settings.items():
        # A view's name may hold dots, and a key's never does.
        section, _, name = key.rpartition(".")
        if section.startswith("views."):
            view = section.removeprefix("views.")
            if view not in job.views:
                raise UserError(f"{key} names no view. {suggestion(view, job.views)}")
            given["views"][view][name] = value
        else:
            given.setdefault(section, {})[name] = value
    checked = validated(type(job), given)
    return job.model_copy(
        update={key: getattr(checked, key) for key in ("views", "model", "train")}
    )
