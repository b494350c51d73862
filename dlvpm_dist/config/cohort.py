"""Job keys that choose, split and preprocess samples."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, PositiveInt, field_validator, model_validator

from dlvpm_dist.config.section import Location, Names, Section

Transform = Literal["rank_normal", "standardize", "pareto", "none"]


class Preprocessing(Section):
    """What is done to a view before the model sees it, fitted on the inner training samples."""

    counts: bool | None = None
    """Whether these are sequencing counts, which are scaled to a common depth and logged.
    Default: recognised from the values, unless `transform` is `none`."""
    log: bool = False
    """Take log2(x + 1) first, as for TPM or intensities. Counts are always logged."""
    only_features: Names = ()
    """Keep only these features, such as a panel's genes. They match as a new cohort's do."""
    top_variance: Annotated[float, Field(gt=0)] | None = None
    """Keep the most variable features: a share below 1, or a count. 1 keeps them all."""
    transform: Transform | None = None
    """Rank-based inverse normal transform, z-scores, division by the root of the SD, or the
    values as they are. Default: `pareto` for counts, else `rank_normal`."""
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
    """Which samples take part."""

    filters: dict[str, Filter] = Field(default_factory=dict)
    """Conditions by clinical column, such as `{purity: {min: 0.6}, gender: female}`."""
    min_patients: dict[str, PositiveInt] = Field(default_factory=dict)
    """Drop levels with fewer training samples than this, such as `{tss: 10}`."""
    all_views: bool = False
    """Keep only samples that have every view."""
    streaming: bool | None = None
    """Stream shards from storage, or hold them in memory. Default: stream above 2 GiB."""


class Split(Section):
    """Which samples are held out for the test."""

    test: Annotated[float, Field(ge=0, lt=1)] = 0.2
    """The share of samples to hold out."""
    test_ids: Location | None = None
    """A file of test samples, one ID a line, in place of a random draw."""
    stratify: str | None = None
    """Keep this clinical column's levels in proportion, in the test and in validation."""
    by: str | None = None
    """Hold out whole levels of this clinical column, such as sites, for the test and for
    validation. Default, for spots: whole patients or sections."""
    test_levels: Names = ()
    """The levels of `by` to hold out, in place of a random draw."""

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        for key in ("test_ids", "test_levels"):
            if getattr(self, key) and "test" in self.model_fields_set:
                raise ValueError(f"{key} fixes the split, so remove 'test'")
        if self.test_levels and (self.test_ids or not self.by):
            raise ValueError("test_levels needs `by` to name their column, and no test_ids")
        if self.stratify and self.by:
            raise ValueError("give either stratify or by")
        return self


class CrossValidation(Section):
    """Repeated K-fold cross-validation over all samples, beside the main fit."""

    folds: Annotated[int, Field(ge=2, le=100)] = 5
    """The number of folds. They follow `split.stratify` and `split.by`."""
    repeats: Annotated[int, Field(ge=1, le=100)] = 1
    """How many times the folds are drawn."""
