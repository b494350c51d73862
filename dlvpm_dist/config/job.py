"""A whole job."""

import re
from itertools import chain
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeInt,
    ValidationInfo,
    field_validator,
    model_validator,
)

from dlvpm_dist.config.cohort import (
    Confound,
    CrossValidation,
    Preprocessing,
    Selection,
    Split,
    Transform,
)
from dlvpm_dist.config.comparators import Compare
from dlvpm_dist.config.edges import Edge, resolve_edges
from dlvpm_dist.config.histology import HistologyInput
from dlvpm_dist.config.inputs import MatrixInput, TableInput
from dlvpm_dist.config.model import EncoderSettings, Model, Train
from dlvpm_dist.config.presets import with_preset
from dlvpm_dist.config.section import Location, Names, Section
from dlvpm_dist.config.targets import Target
from dlvpm_dist.config.tune import Tune

MOST_VIEWS = 32
_WITH_TWINS_LAYERS = {"default": "histology", "attention": "twins"}


class ViewSettings(Preprocessing, EncoderSettings):
    """How a view is prepared and encoded."""


class Settings(Section):
    """All that a fit needs apart from its data."""

    views: dict[str, Any]
    """The data types, by name."""
    edges: list[Any] | None = None
    """Linked views, as `[rna, snv]` or with a weight as `[rna, snv, 0.5]`. Default: all pairs."""
    confounds: list[Confound] = Field(default_factory=list)
    """Clinical columns whose effects are removed from the DLVs."""
    targets: dict[str, Target] = Field(default_factory=dict)
    """Outcomes that guide the model, and that it learns to predict, by name."""
    cohort: Selection = Selection()
    model: Model = Model()
    train: Train = Train()
    preset: Literal["paper"] | None = None
    """`paper` makes the published settings the defaults."""
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    """Decides the split, the start, the batches and the noise."""

    @model_validator(mode="before")
    @classmethod
    def _apply_preset(cls, given: Any) -> Any:
        return with_preset(given, cls.model_fields) if isinstance(given, dict) else given

    @field_validator("views")
    @classmethod
    def _check_views(cls, views: dict[str, Any]) -> dict[str, Any]:
        # Slides alone can be tiled, pretrained on and embedded.
        fewest = 1 if any(isinstance(view, HistologyInput) for view in views.values()) else 2
        if not fewest <= len(views) <= MOST_VIEWS:
            raise ValueError(f"a path model takes 2 to {MOST_VIEWS} views, not {len(views)}")
        for name in views:
            if not re.fullmatch(r"\w[\w .-]{0,59}(?<![ .])", name):
                raise ValueError(
                    f"'{name}' cannot name a view: use up to 60 letters, digits, spaces, _ . and -"
                )
        return views

    @model_validator(mode="after")
    def _check_paths(self) -> Self:
        self.paths  # noqa: B018 (checks the edges)
        n_dlvs, batch_size = self.model.n_dlvs, self.train.batch_size
        if batch_size is not None and batch_size < n_dlvs + 2:
            raise ValueError(
                f"{n_dlvs} DLVs cannot be made orthogonal in a batch of {batch_size}. "
                f"Raise train.batch_size to {n_dlvs + 2} or more, or lower model.n_dlvs"
            )
        return self

    @model_validator(mode="after")
    def _check_targets(self) -> Self:
        for name, target in self.targets.items():
            if name in ("sample", "split"):
                raise ValueError(f"'{name}' cannot name a target: predictions have such a column")
            others = {*target.covariates, *(confound.column for confound in self.confounds)}
            for column in others.intersection(target.columns(name)):
                raise ValueError(f"'{column}' is a target, so it cannot be a confound or covariate")
        return self

    @property
    def paths(self) -> list[Edge]:
        return resolve_edges(self.edges, list(self.views)) if len(self.views) > 1 else []

    @property
    def inner_split(self) -> Split:
        """How validation samples are drawn from the training samples."""
        return Split()

    @property
    def is_guided(self) -> bool:
        return any(target.weight for target in self.targets.values())

    @property
    def needs_validation(self) -> bool:
        return False

    @property
    def clinical_columns(self) -> list[str]:
        """The columns that serve as outcomes, labels or confounds, and so never as features."""
        outcomes = (target.columns(name) for name, target in self.targets.items())
        return [*(confound.column for confound in self.confounds), *chain(*outcomes)]

    @property
    def own_encoders(self) -> dict[str, str]:
        """The import paths of the user's own encoders, by view."""
        encoders = {view: self.encoder_of(view).encoder for view in self.views}
        return {view: path for view, path in encoders.items() if ":" in path}

    def with_n_dlvs(self, count: int) -> Self:
        return self.model_copy(update={"model": self.model.model_copy(update={"n_dlvs": count})})

    def without_files(self) -> dict[str, Any]:
        """The keys given that bear on the fit, and none that says where data lie."""
        keys: dict[str, Any] = dict.fromkeys(Settings.model_fields, True)
        keys["views"] = {"__all__": set(ViewSettings.model_fields)}
        return self.model_dump(mode="json", include=keys, exclude_unset=True)

    def encoder_of(self, view: str) -> EncoderSettings:
        """The view's own encoder keys, and the model's for the rest."""
        own: ViewSettings = self.views[view]
        keys = set(EncoderSettings.model_fields)
        inherited = self.model.model_dump(include=keys)
        if "encoder" in own.model_fields_set and own.encoder != self.model.encoder:
            inherited["encoder_options"] = {}
        chosen = inherited | own.model_dump(include=keys, exclude_unset=True)
        if isinstance(own, HistologyInput) and (twins := own.pretraining):
            if "encoder" not in own.model_fields_set and chosen["encoder"] in _WITH_TWINS_LAYERS:
                chosen["encoder"] = _WITH_TWINS_LAYERS[chosen["encoder"]]
                chosen["encoder_options"] = own.encoder_options
            if chosen["encoder"] in _WITH_TWINS_LAYERS.values():
                shape = {"blocks": len(own.magnifications), "representation": twins.hidden[0]}
                chosen["encoder_options"] = chosen["encoder_options"] | shape
        return EncoderSettings(**chosen)


class FitSettings(Settings):
    """Settings for views that are already in memory."""

    views: dict[str, ViewSettings]


class View(MatrixInput, ViewSettings):
    """A data type. The path alone will do."""

    only_features_in: Location | None = None
    """A file of further `only_features`, one on each line."""

    @model_validator(mode="before")
    @classmethod
    def _from_path(cls, given: Any) -> Any:
        return {"path": given} if isinstance(given, str) else given


class HistologyView(HistologyInput, ViewSettings):
    """A data type that is made from slides."""

    transform: Transform | None = "standardize"
    """Z-scores by default: ranks would flatten tiles, which vary more than samples do."""


def _of_its_kind(given: Any, info: ValidationInfo) -> Any:
    """Choosing here keeps the other kind's complaints out of a message."""
    if isinstance(given, View | HistologyView):
        return given
    keys = set(given) if isinstance(given, dict) and "path" not in given else set()
    kind = HistologyView if keys & {"slide", *HistologyInput.model_fields} else View
    return kind.model_validate(given, context=info.context)


class Report(Section):
    """Write report.html from whatever the folder holds."""

    color_by: Names = ()
    """Clinical columns that colour the DLV scatter plots. Default: the two categorical columns
    that go most with the DLVs in training samples."""


class BaseJob(Settings):
    """A job file but for its analyses, which `pipeline.job.Job` adds."""

    views: dict[str, Annotated[View | HistologyView, BeforeValidator(_of_its_kind)]]
    """The data types, by name."""
    clinical: TableInput | None = None
    split: Split = Split()
    tune: Tune | None = None
    compare: Compare | None = None
    report: Report = Report()
    cross_validation: CrossValidation | None = None
    heatmaps: NonNegativeInt | tuple[str, ...] = 4
    """The patients whose slides get heat maps: a list of IDs, or a number, which takes held-out
    patients evenly from the highest DLV1 to the lowest. For spots, these are sections."""
    workers: Annotated[int, Field(ge=0, le=1024)] | None = None
    """Ray Train workers; 0 trains in this process. Default: 1 on a cluster, else 0."""
    mlflow: bool = True
    """Log to `MLFLOW_TRACKING_URI`, or else to a store in the run's folder."""

    @property
    def inner_split(self) -> Split:
        share = self.tune.validation if self.tune else Split().test
        return Split(test=share, stratify=self.split.stratify, by=self.split.by)

    @property
    def needs_validation(self) -> bool:
        return self.tune is not None

    @property
    def histology(self) -> dict[str, HistologyView]:
        return {name: v for name, v in self.views.items() if isinstance(v, HistologyView)}

    def tables_linked_to(self, view: str) -> list[str]:
        """List the views that have an edge to this one, and are not made from slides."""
        linked = {name for edge in self.paths if view in edge[:2] for name in edge[:2]}
        return [name for name in self.views if name in linked - self.histology.keys()]

    @property
    def own_encoder_paths(self) -> list[str]:
        """The import paths of all the user's encoders that the job names, in its sweep too."""
        space = self.tune.space if self.tune else {}
        tried = [v for key, v in space.items() if key.endswith(".encoder") and isinstance(v, list)]
        return sorted({str(p) for p in chain(self.own_encoders.values(), *tried) if ":" in str(p)})

    @field_validator("clinical", mode="before")
    @classmethod
    def _from_path(cls, given: Any) -> Any:
        return {"path": given} if isinstance(given, str) else given

    @model_validator(mode="before")
    @classmethod
    def _find_clinical_views(cls, given: Any) -> Any:
        """A view that has `columns` and no path is in the clinical table."""
        if not (isinstance(given, dict) and isinstance(views := given.get("views"), dict)):
            return given
        table = given.get("clinical")
        table = {"path": table} if isinstance(table, str) else table
        own = {
            name: table | view
            for name, view in views.items()
            if isinstance(table, dict)
            and isinstance(view, dict)
            and "path" not in view
            and "columns" in view
        }
        return given | {"views": views | own}

    @model_validator(mode="after")
    def _check_clinical(self) -> Self:
        users = {
            "confounds": self.confounds,
            "targets": self.targets,
            "cohort.filters": self.cohort.filters,
            "cohort.min_patients": self.cohort.min_patients,
            "split.stratify": self.split.stratify,
            "split.by": self.split.by,
        }
        has_columns = self.clinical or any(view.spots for view in self.histology.values())
        if not has_columns and (key := next((k for k in users if users[k]), None)):
            raise ValueError(f"{key} needs a clinical table. Add `clinical: {{path: FILE}}`")
        return self

    @model_validator(mode="after")
    def _check_folds_are_unseen(self) -> Self:
        for name, view in self.histology.items():
            if self.cross_validation and (view.pretraining or view.joint):
                raise ValueError(
                    "cross_validation would test on patients whose tiles trained the backbone. "
                    f"Set views.{name}.twins and joint to false, or remove cross_validation"
                )
            if view.joint and not self.tables_linked_to(name):
                raise ValueError(f"views.{name}.joint needs an edge to a view that is a table")
        return self
