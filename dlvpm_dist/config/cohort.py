"""Job keys that choose, split and preprocess patients."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, PositiveInt, field_validator, model_validator

from dlvpm_dist.config.section import Location, Section


class Preprocessing(Section):
    """What is done to a view before the model sees it, fitted on training patients."""

    log: bool = False
    """Take log2(x + 1) first, as for counts."""
    top_variance: Annotated[float, Field(gt=0)] | None = None
    """Keep the most variable features: a share below 1, or a count. 1 keeps them all."""
    transform: Literal["rank_normal", "standardize", "none"] = "rank_normal"
    """Rank-based inverse normal transform, z-scores, or the values as they are."""
    sparsity: Annotated[float, Field(ge=0, lt=1)] = 0
    """Drop this share of the features, keeping those that best follow the linked views."""

    @field_validator("top_variance")
    @classmethod
    def _share_or_count(cls, value: float | None) -> float | None:
        if value is not None and value > 1 and not value.is_integer():
            raise ValueError("give a share below 1 or a whole number of features")
        return value


class Confound(Section):
    """A clinical column whose effect is removed from every DLV. Its name alone will do."""

    column: str
    """The column of the clinical table."""
    type: Literal["auto", "numeric", "categorical"] = "auto"
    """`auto` takes text as categories, numbers as numbers, and a few whole numbers as both."""

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, given: Any) -> Any:
        return {"column": given} if isinstance(given, str | int) else given


class Filter(Section):
    """A condition on a clinical column. A value, or a list of values, stands for `one_of`."""

    one_of: list[str] | None = None
    """Keep these values, in upper or lower case."""
    min: float | None = None
    """Keep numbers from this up."""
    max: float | None = None
    """Keep numbers up to this."""

    @model_validator(mode="before")
    @classmethod
    def _from_values(cls, given: Any) -> Any:
        if isinstance(given, dict | Filter):
            return given
        return {"one_of": [str(v) for v in (given if isinstance(given, list) else [given])]}


class Selection(Section):
    """Which patients take part."""

    filters: dict[str, Filter] = Field(default_factory=dict)
    """Conditions by clinical column, such as `{purity: {min: 0.6}, gender: female}`."""
    min_patients: dict[str, PositiveInt] = Field(default_factory=dict)
    """Drop levels with fewer training patients than this, such as `{tss: 10}`."""
    all_views: bool = False
    """Keep only patients who have every view."""
    streaming: bool | None = None
    """Stream shards from storage, or hold them in memory. Default: stream above 2 GiB."""


class Split(Section):
    """Which patients are held out for the test."""

    test: Annotated[float, Field(ge=0, lt=1)] = 0.2
    """The share of patients to hold out."""
    test_ids: Location | None = None
    """A file of test patients, one ID a line, in place of a random draw."""
    stratify: str | None = None
    """Keep this clinical column's levels in proportion."""
    by: str | None = None
    """Hold out whole levels of this clinical column, such as sites."""

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if self.test_ids and (given := self.model_fields_set & {"test", "stratify", "by"}):
            raise ValueError(f"test_ids fixes the split, so remove '{min(given)}'")
        if self.stratify and self.by:
            raise ValueError("give either stratify or by")
        return self


class CrossValidation(Section):
    """Repeated K-fold cross-validation over all patients, beside the main fit."""

    folds: Annotated[int, Field(ge=2, le=100)] = 5
    """The number of folds. They follow `split.stratify` and `split.by`."""
    repeats: Annotated[int, Field(ge=1, le=100)] = 1
    """How many times the folds are drawn."""
