"""A whole job: the keys of `config`, and those of each analysis."""

from typing import TYPE_CHECKING, Any

from pydantic import create_model, model_validator

from dlvpm_dist.analysis.base import Analysis
from dlvpm_dist.analysis.registry import ANALYSES
from dlvpm_dist.config.job import BaseJob
from dlvpm_dist.config.loading import Overrides, load_settings
from dlvpm_dist.config.section import Section


class _Switches(Section):
    """What to work out from the trained model. A bare key takes the defaults; `false` skips it."""

    @model_validator(mode="before")
    @classmethod
    def _from_switches(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        wanted = {name: keys for name, keys in given.items() if keys is not False}
        return {name: {} if keys is None or keys is True else keys for name, keys in wanted.items()}

    def asked(self) -> dict[str, Analysis]:
        return {name: analysis for name, analysis in self if analysis is not None}


if TYPE_CHECKING:
    Analyses = _Switches
else:
    _FIELDS = {name: (kind | None, None) for name, kind in ANALYSES.items()}
    Analyses = create_model("Analyses", __base__=_Switches, __doc__=_Switches.__doc__, **_FIELDS)


class Job(BaseJob):
    """A job file. Only `views` is required."""

    analyses: Analyses = Analyses()


def load_job(location: str, overrides: Overrides = ()) -> Job:
    return load_settings(Job, location, overrides)
