"""Job keys for the outcomes that a model learns to predict."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from dlvpm_dist.config.section import Names, Section


class Target(Section):
    """An outcome that guides the DLVs and is predicted. It is the clinical column of the target's
    name, or a censored time."""

    type: Literal["auto", "label", "number"] = "auto"
    """`auto` takes text, or up to ten whole numbers, as labels."""
    time: str | None = None
    """For a censored time: the clinical column of follow-up times."""
    event: str | None = None
    """The clinical column that says whether the event was seen."""
    follow_up: str | None = None
    """As in the `survival` analysis."""
    event_values: Names | None = None
    """As in the `survival` analysis."""
    covariates: Names = ()
    """Clinical columns, such as age and stage, whose own prediction is set beside the model's."""
    weight: Annotated[float, Field(ge=0, le=100)] = 1
    """How hard it guides each view, against all of that view's edges. 0 only predicts it."""

    @model_validator(mode="before")
    @classmethod
    def _from_bare_key(cls, given: Any) -> Any:
        return {} if given is None else given

    @model_validator(mode="after")
    def _check_time(self) -> Self:
        if bool(self.time) != bool(self.event):
            raise ValueError("a censored time needs both `time` and `event`")
        return self

    def columns(self, name: str) -> list[str]:
        """List the clinical columns that hold the outcome."""
        return [*filter(None, [self.time, self.event, self.follow_up])] if self.time else [name]
