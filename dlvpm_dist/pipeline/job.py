"""A whole job: the keys of `config`, and those of each analysis."""

from typing import Any

from pydantic import Field, ValidationInfo, create_model, field_validator

from dlvpm_dist.analysis.registry import ANALYSES, analysis_class
from dlvpm_dist.config.job import BaseJob
from dlvpm_dist.config.loading import Overrides, load_settings


class Job(BaseJob):
    """A job file. Only `views` is required."""

    analyses: dict[str, Any] = Field(default_factory=dict)
    """What to work out from the trained model. A bare key takes the defaults; `false` skips it."""

    @field_validator("analyses")
    @classmethod
    def _check_analyses(cls, given: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
        kinds: dict[str, Any] = {name: analysis_class(name) for name in given}
        wanted = [name for name in ANALYSES if given.get(name, False) is not False]
        keys: Any = {name: {} if given[name] in (None, True) else given[name] for name in wanted}
        schema = create_model("Analyses", **{name: kinds[name] for name in wanted})
        return dict(schema.model_validate(keys, context=info.context))

    @property
    def clinical_columns(self) -> list[str]:
        of_analyses = (name for each in self.analyses.values() for name in each.clinical_columns())
        return list(dict.fromkeys([*super().clinical_columns, *of_analyses]))


def load_job(location: str, overrides: Overrides = ()) -> Job:
    return load_settings(Job, location, overrides)
