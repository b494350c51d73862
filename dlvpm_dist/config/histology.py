"""Job keys for a view that is made from slides."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from dlvpm_dist.config.section import Location, Section
from dlvpm_dist.config.slides import Tiling
from dlvpm_dist.errors import suggestion

DEFAULT_BACKBONE = "efficientnet_b0.ra_in1k"
# Where each loss lies in `models.twins`. As text, so that a job is checked without torch.
TWINS_OBJECTIVES = {
    "whitening": "whitening:whitening_loss",
    "iterative": "iterative:iterative_loss",
    "barlow": "barlow:barlow_loss",
    "vicreg": "vicreg:vicreg_loss",
}
FEWEST_IN_TWINS_BATCH = 8
SourceKind = Literal["slides", "tiles", "features"]


def _known_objective(name: str) -> str:
    if name not in TWINS_OBJECTIVES:
        raise ValueError(f"unknown objective '{name}'. {suggestion(name, TWINS_OBJECTIVES)}")
    return name


class Twins(Section):
    """Self-supervised training of the backbone on the training patients' tiles, once for each
    magnification."""

    objective: Annotated[str, AfterValidator(_known_objective)] = "whitening"
    """DLVPM-Twins as `whitening` or `iterative`, or the comparators `barlow` and `vicreg`."""
    epochs: PositiveInt = 100
    """An epoch takes one fresh tile from every training patient."""
    batch_size: Annotated[int, Field(ge=FEWEST_IN_TWINS_BATCH, le=8192)] = 256
    """Tiles in each step, over all workers together."""
    learning_rate: PositiveFloat = 0.0001
    """Adam's rate, which stays constant."""
    hidden: tuple[Annotated[int, Field(ge=1, le=16384)], ...] = Field(
        default=(512, 512, 4096), min_length=1, max_length=4
    )
    """The dense layers on the backbone. The first is kept, and trains on in the path model."""
    outputs: Annotated[int, Field(ge=2, le=16384)] | None = None
    """The width of the last layer, which the objective sees. Default: 4,096; for `iterative`,
    128 or half a batch, whichever is less."""
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.2
    """The share of units dropped between the dense layers."""


class Embedding(Tiling):
    """How a patient's slides become one row of features. A saved model keeps these."""

    backbone: str = DEFAULT_BACKBONE
    """Any timm model. Its pretrained weights are downloaded on first use."""
    input_size: Annotated[int, Field(ge=32, le=1024)] | None = None
    """Resize tiles to this many pixels for the backbone. 112 is about four times quicker."""
    tiles_per_patient: PositiveInt | None = 100
    """The size of the seeded sample that is averaged at each magnification; `null` takes all."""

    @property
    def tiling(self) -> Tiling:
        return Tiling(**self.model_dump(include=set(Tiling.model_fields)))


class HistologyInput(Embedding):
    """Where the slides lie, and what is learnt from them. Give `slides`, `tiles` or `features`."""

    slides: Location | None = None
    """A table with the columns `sample`, `path` and optionally `mpp`."""
    tiles: Location | None = None
    """A folder of ready tiles, with a subfolder for each patient."""
    features: Location | None = None
    """Ready tile features in HDF5 files: a table with the columns `sample` and `path`, or a
    folder of files that are named after their patients."""
    weights: Location | None = None
    """The backbone's `model.safetensors`, in place of a download."""
    half_precision: bool = False
    """On a GPU, train Twins in bfloat16, and embed in float16 if that moves features by under 1%.
    It should be quicker, but the model then depends on the device and on the number of workers."""
    twins: Twins | None = Twins()
    """`false` keeps the pretrained backbone as it is."""

    @field_validator("twins", mode="before")
    @classmethod
    def _from_switch(cls, given: Any) -> Any:
        return ({} if given else None) if isinstance(given, bool) else given

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if len(self.locations().keys() - {"weights"}) != 1:
            raise ValueError("give exactly one of slides, tiles and features")
        for_images = {"weights", "twins", "half_precision", *Embedding.model_fields}
        changed = self.model_dump(include=for_images, exclude_defaults=True, exclude_none=True)
        if self.features and changed:
            raise ValueError(
                f"ready features need no tiles or backbone, so remove '{min(changed)}'"
            )
        return self

    @property
    def source(self) -> tuple[SourceKind, str]:
        if self.features:
            return "features", self.features
        return ("tiles", self.tiles) if self.tiles else ("slides", str(self.slides))

    @property
    def pretraining(self) -> Twins | None:
        return None if self.features else self.twins

    @property
    def embedding(self) -> Embedding:
        return Embedding(**self.model_dump(include=set(Embedding.model_fields)))
