"""The trials of a sweep, and the job that each one stands for."""

import math
from collections.abc import Mapping
from itertools import product
from typing import Any, TypeVar

import numpy as np

from dlvpm_dist import streams
from dlvpm_dist.config.job import BaseJob
from dlvpm_dist.config.loading import validated
from dlvpm_dist.config.tune import Range, Tune
from dlvpm_dist.errors import UserError, suggestion

J = TypeVar("J", bound=BaseJob)
TRIALS = "tuning/trials.json"


def trial_settings(tune: Tune, seed: int) -> dict[str, dict[str, Any]]:
    """By trial name, the keys that it sets."""
    if tune.search == "grid":
        lists = [values for values in tune.space.values() if isinstance(values, list)]
        points = list(product(*lists))
    else:
        random = np.random.default_rng([seed, streams.TRIALS])
        points = [tuple(_draw(v, random) for v in tune.space.values()) for _ in range(tune.trials)]
    digits = max(2, len(str(len(points))))
    return {
        f"trial {number:0{digits}d}": dict(zip(tune.space, point, strict=True))
        for number, point in enumerate(points, 1)
    }


def best_settings(results: Mapping[str, Any]) -> dict[str, Any]:
    """Give the keys that the best trial set, from the content of trials.json."""
    return next(one["settings"] for one in results["trials"] if one["name"] == results["best"])


def job_with(job: J, settings: Mapping[str, Any]) -> J:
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


def _draw(values: list[Any] | Range, random: np.random.Generator) -> Any:
    if isinstance(values, list):
        return values[random.integers(len(values))]
    whole = isinstance(values.min, int) and isinstance(values.max, int)
    low, high = values.min, values.max + whole
    if values.log:
        drawn = math.exp(random.uniform(math.log(low), math.log(high)))
    else:
        drawn = random.uniform(low, high)
    return min(math.floor(drawn), values.max) if whole else float(f"{drawn:.4g}")
