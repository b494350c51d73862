"""Job keys for a view that is made from slides."""

from typing import Annotated, Any, Literal, NamedTuple, Self, get_args

from pydantic import (
    AfterValidator,
    Field,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from dlvpm_dist.config.backbones import BackboneSettings
from dlvpm_dist.config.section import Location, Section
from dlvpm_dist.config.slides import Tiling
from dlvpm_dist.errors import suggestion

# Where each loss lies in `models.twins`. As text, so that a job is checked without torch.
TWINS_OBJECTIVES = {
    "whitening": "whitening:whitening_loss",
    "iterative": "iterative:iterative_loss",
    "barlow": "barlow:barlow_loss",
    "vicreg": "vicreg:vicreg_loss",
}
TOO_FEW_FOR_JOINT = "joint training needs validation samples, and there are too few."
FEWEST_IN_TWINS_BATCH = 8
SourceKind = Literal["slides", "tiles", "features", "spots"]


class Source(NamedTuple):
    """Where a histology view's files lie."""

    kind: SourceKind
    location: str
    image: str | None = None
    mpp: float | None = None


def _known_objective(name: str) -> str:
    if name not in TWINS_OBJECTIVES:
        raise ValueError(f"unknown objective '{name}'. {suggestion(name, TWINS_OBJECTIVES)}")
    return name


class Twins(Section):
    """Self-supervised training of the backbone on the training patients' tiles, once for each
    magnification."""

    objective: Annotated[str, AfterValidator(_known_objective)] = "whitening"
    """DLVPM-Twins as `whitening` or `iterative`, or the comparators `barlow` and `vicreg`."""
    steps: Annotated[int, Field(ge=1, le=1_000_000)] = 1000
    """The number of batches to train on."""
    epochs: PositiveInt | None = None
    """In place of `steps`: as many as give each training patient this many tiles."""
    batch_size: Annotated[int, Field(ge=FEWEST_IN_TWINS_BATCH, le=8192)] = 256
    """Tiles in each step, over all workers together. A patient may give several."""
    learning_rate: PositiveFloat = 0.0001
    """Adam's rate, which stays constant."""
    hidden: tuple[Annotated[int, Field(ge=1, le=16384)], ...] = Field(
        default=(512, 512, 4096), min_length=1, max_length=4
    )
    """The dense layers on the backbone. The first is kept, and trains on in the path model."""
    outputs: Annotated[int, Field(ge=2, le=16384)] | None = None
    """The width of the last layer, which the objective sees. Default: a quarter of a batch, up
    to 128; or 4,096 for `barlow`, `vicreg` and `preset: paper`."""
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0
    """The share of units dropped between the dense layers. Under `preset: paper`, 0.2."""


class Joint(Section):
    """Training of the backbone's last stages by the path loss, on tiles beside their samples' other
    views, once for each magnification. It is kept only if it does better in validation."""

    steps: Annotated[int, Field(ge=1, le=1_000_000)] = 300
    """The number of batches to train on."""
    batch_size: Annotated[int, Field(ge=FEWEST_IN_TWINS_BATCH, le=2048)] = 64
    """Samples in each step, over all workers together."""
    tiles: Annotated[int, Field(ge=1, le=64)] = 4
    """The tiles that are averaged for each patient in a step. A spot has one."""
    stages: PositiveInt = 3
    """How many of the backbone's last stages, or a transformer's last blocks, are trained."""
    learning_rate: PositiveFloat = 0.0001
    """Adam's rate, which falls to a tenth."""


class Embedding(BackboneSettings, Tiling):
    """How a patient's slides become one row of features. A saved model keeps these."""

    tiles_per_patient: PositiveInt | None = 100
    """The size of the seeded sample that is averaged at each magnification; `null` takes all."""

    @property
    def tiling(self) -> Tiling:
        return Tiling(**self.model_dump(include=set(Tiling.model_fields)))


class HistologyInput(Embedding):
    """Where the slides lie, and what is learnt from them. Give one of `slides`, `tiles`,
    `features` and `spots`."""

    slides: Location | None = None
    """A table with the columns `sample`, `path` and optionally `mpp`."""
    tiles: Location | None = None
    """A folder of ready tiles, with a subfolder for each patient."""
    features: Location | None = None
    """Ready tile features in HDF5 files: a table with the columns `sample` and `path`, or a
    folder of files that are named after their patients."""
    spots: Location | None = None
    """Spots as samples: a table with the columns `sample`, `path`, `x` and `y`, a Space Ranger
    folder, or a spatial AnnData file. With `*` in it, one for each section."""
    image: Location | None = None
    """For `spots`: the full-resolution image, where they name none. `*` is the section's name."""
    mpp: Annotated[float, Field(ge=0.05, le=10)] | None = None
    """For `spots`: the microns per full-resolution pixel, where they give none."""
    weights: Location | None = None
    """The backbone's safetensors or `.bin` file, in place of a download."""
    half_precision: bool = False
    """On a GPU, train Twins in bfloat16, and embed in float16 if that moves features by under 1%.
    It should be quicker, but the model then depends on the device and on the number of workers."""
    twins: Twins | None = Twins()
    """`false` skips self-supervised training."""
    joint: Joint | None = None
    """`true` trains the backbone together with the other views, after any Twins."""

    @field_validator("twins", "joint", mode="before")
    @classmethod
    def _from_switch(cls, given: Any) -> Any:
        return ({} if given else None) if isinstance(given, bool) else given

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if len(self.locations().keys() - {"weights", "image"}) != 1:
            raise ValueError("give exactly one of slides, tiles, features and spots")
        if (self.image or self.mpp) and not self.spots:
            raise ValueError("image and mpp are for spots. A slide table has columns for them")
        for_images = {"weights", "twins", "joint", "half_precision", *Embedding.model_fields}
        changed = self.model_dump(include=for_images, exclude_defaults=True, exclude_none=True)
        if self.features and changed:
            raise ValueError(
                f"ready features need no tiles or backbone, so remove '{min(changed)}'"
            )
        return self

    @property
    def source(self) -> Source:
        kinds: tuple[SourceKind, ...] = get_args(SourceKind)
        kind = next(kind for kind in kinds if getattr(self, kind))
        return Source(kind, getattr(self, kind), self.image, self.mpp)

    @property
    def pretraining(self) -> Twins | None:
        return None if self.features else self.twins

    @property
    def embedding(self) -> Embedding:
        return Embedding(**self.model_dump(include=set(Embedding.model_fields)))
