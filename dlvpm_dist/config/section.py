"""The base of every part of a job file."""

from typing import Annotated, Any, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    model_validator,
)

from dlvpm_dist.config.locations import resolve_location
from dlvpm_dist.errors import suggestion


class Section(BaseModel):
    """Refuses unknown keys. Each field's docstring is its entry in the job reference."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        if isinstance(given, dict):
            for key in given:
                if key not in cls.model_fields:
                    hint = suggestion(str(key), cls.model_fields)
                    raise ValueError(f"unknown key '{key}'. {hint}")
        return given

    def locations(self) -> dict[str, str]:
        """The files and folders that this section's own keys name."""
        found: dict[str, str] = {}
        for key, field in type(self).model_fields.items():
            if Location in (field.rebuild_annotation(), *get_args(field.annotation)):
                value = getattr(self, key) or ()
                several = {f"{key} {n}": each for n, each in enumerate(value)}
                found |= {key: value} if isinstance(value, str) else several
        return found


def _beside_job_file(location: str, info: ValidationInfo) -> str:
    return resolve_location(location, (info.context or {}).get("folder", "."))


Location = Annotated[str, AfterValidator(_beside_job_file)]
"""A URI or a path. Relative paths start at the job file's folder, and are made absolute."""
Listed = BeforeValidator(lambda given: given if isinstance(given, list | tuple) else [given])
Names = Annotated[tuple[str, ...], Listed]
"""A list, or a lone name."""
Draws = Annotated[int, Field(ge=19, le=1_000_000)]
