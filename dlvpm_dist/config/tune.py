"""Job keys for a sweep."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from dlvpm_dist.config.model import EncoderSettings, Model, Train
from dlvpm_dist.config.presets import PAPER_GRID
from dlvpm_dist.config.section import Section
from dlvpm_dist.errors import suggestion

MOST_TRIALS = 10_000
_SEARCHABLE = {key: f"model.{key}" for key in Model.model_fields} | {
    key: f"train.{key}" for key in Train.model_fields if key not in ("device", "checkpoint_seconds")
}


class Range(Section):
    """An interval to draw from. Whole numbers at both ends give whole numbers."""

    min: int | float
    """The lowest value."""
    max: int | float
    """The highest value."""
    log: bool = False
    """Draw evenly on the log scale."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.min >= self.max or (self.log and self.min <= 0):
            raise ValueError("min must be below max, and above 0 on the log scale")
        return self

    @property
    def is_whole(self) -> bool:
        return isinstance(self.min, int) and isinstance(self.max, int)


class Tune(Section):
    """A sweep on an inner split of the training samples, before a refit on all of them.

    Any other key names what to search: a `model` or `train` key, or a view's encoder key as
    `views.NAME.KEY`, with a list of values or a range. With none, it searches the paper's
    batch sizes and learning rates.
    """

    space: dict[str, Annotated[list[Any], Field(min_length=1)] | Range] = Field(
        default_factory=dict
    )
    """The keys to search, in full. They may also stand directly under `tune`."""
    search: Literal["grid", "random", "optuna"] = "grid"
    """Every combination, `trials` seeded draws, or as many of Optuna's suggestions."""
    trials: Annotated[int, Field(ge=1, le=MOST_TRIALS)] = 20
    """The number of trials, unless it is a grid."""
    asha: bool = False
    """Stop trials that fall behind, by successive halving."""
    validation: Annotated[float, Field(gt=0, lt=1)] = 0.2
    """The share of training samples on which trials are compared."""
    workers_per_trial: PositiveInt = 1
    """Above 1, each trial is a Ray Train run of that many workers."""
    trials_at_once: PositiveInt | None = None
    """Default: as many as the cluster has room for, at one CPU each."""
    trials_per_gpu: PositiveInt = 4
    """How many one-worker trials share a GPU. It is halved if one runs out of memory."""

    @model_validator(mode="before")
    @classmethod
    def _gather_space(cls, given: Any) -> Any:
        if not isinstance(given, dict) or not isinstance(given.get("space", {}), dict):
            return given
        options = {key: value for key, value in given.items() if key in cls.model_fields}
        space = options.get("space", {}) | {k: v for k, v in given.items() if k not in options}
        searched = {}
        for key, values in (space or PAPER_GRID).items():
            full = _SEARCHABLE.get(key, str(key))
            of_view = (
                full.startswith("views.")
                and full.rpartition(".")[2] in EncoderSettings.model_fields
            )
            if full not in _SEARCHABLE.values() and not of_view:
                hint = suggestion(full, [*_SEARCHABLE, *cls.model_fields])
                raise ValueError(f"unknown key '{key}'. {hint}")
            searched[full] = values if isinstance(values, list | dict | Range) else [values]
        return options | {"space": searched}

    @model_validator(mode="after")
    def _check_grid(self) -> Self:
        for key, values in self.space.items():
            if self.search == "grid" and isinstance(values, Range):
                raise ValueError(f"{key} is a range, which needs `search: random` or `optuna`")
        if self.size > MOST_TRIALS:
            raise ValueError(f"the grid has {self.size:,} points, and the limit is {MOST_TRIALS:,}")
        return self

    @property
    def size(self) -> int:
        lengths = (len(values) for values in self.space.values() if isinstance(values, list))
        return math.prod(lengths) if self.search == "grid" else self.trials
