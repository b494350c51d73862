"""Job keys for the path model and its training."""

import os
import pkgutil
import sys
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeFloat,
    PlainSerializer,
    PositiveFloat,
    PositiveInt,
    WrapValidator,
)

from dlvpm_dist.config.section import Section
from dlvpm_dist.errors import UserError, suggestion

# Where each class lies in `models.encoders`. As text, so that a job is checked without torch.
ENCODERS = {
    "default": "default:DefaultEncoder",
    "linear": "linear:LinearEncoder",
    "mlp": "mlp:MlpEncoder",
    "attention": "attention:AttentionEncoder",
    "histology": "histology:HistologyEncoder",
    "twins": "histology:TwinsEncoder",
}
MOST_DLVS = 1024


class Auto(int):
    """`n_dlvs: auto`. It stands for the default number until validation has chosen one."""


_READS_AUTO = WrapValidator(lambda given, check: Auto(5) if given == "auto" else check(given))
_WRITES_AUTO = PlainSerializer(lambda count: "auto" if isinstance(count, Auto) else count)


def _known_encoder(name: str) -> str:
    if name not in ENCODERS and ":" not in name:
        raise ValueError(
            f"unknown encoder '{name}'. {suggestion(name, ENCODERS)} "
            "Name your own as package.module:factory."
        )
    return name


def import_own(path: str) -> Any:
    """Import a user's `package.module:factory`, which may lie in the working directory."""
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(
            f"Cannot import the encoder {path}: {error}. Install it, or run from its folder."
        ) from error


class EncoderSettings(Section):
    """Keys that `model` sets for all views, and that each view can set for itself."""

    encoder: Annotated[str, AfterValidator(_known_encoder)] = "default"
    """`default`, `linear`, `mlp`, `attention`, or your own as `package.module:factory`.
    A view with Twins takes `histology` for the model's `default`, and `twins` for `attention`."""
    encoder_options: dict[str, Any] = Field(default_factory=dict)
    """Keyword arguments for the encoder, such as `{hidden: [256, 64]}`."""
    dropout: Annotated[float, Field(ge=0, lt=1)] | None = None
    """The share of hidden units dropped in training. Default: the encoder's own."""
    input_noise: NonNegativeFloat | None = None
    """The SD of Gaussian noise on the inputs in training. Default: the encoder's own."""
    l1: NonNegativeFloat = 0
    """Adds this times the sum of absolute weights to the loss."""
    l2: NonNegativeFloat = 0
    """Adds this times the sum of squared weights to the loss."""


class Model(EncoderSettings):
    """The path model."""

    n_dlvs: Annotated[int, Field(ge=1, le=MOST_DLVS), _READS_AUTO, _WRITES_AUTO] = 5
    """The number of latent variables for each view, or `auto` for as many as add something in
    validation."""
    objective: Literal["contrastive", "correlation"] | None = None
    """`contrastive` trains each sample to find its match in the linked views. `correlation` is the
    paper's loss, which also rewards nonlinear copies of a factor. Default: `contrastive`, unless
    all encoders are `linear`."""
    orthogonalization: Literal["iterative", "whitening"] = "iterative"
    """How each view's DLVs are made uncorrelated."""
    whitening: Literal["zca", "cholesky"] = "zca"
    """The form of `whitening`."""
    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.95
    """The weight of the past in the running moments."""
    start: Literal["closed_form", "random"] = "closed_form"
    """Where the `default` and `linear` encoders begin. The others always start at random."""
    shrinkage: NonNegativeFloat | None = None
    """A fixed ridge penalty for the start, with all features weighted alike; 0 is plain CCA.
    Default: chosen for each view by cross-validation."""
    blend: Annotated[float, Field(ge=0, le=1)] | None = None
    """The share of the trained `default` encoder in its scores; the rest is its linear start.
    Default: validation chooses, and keeps the start alone unless the network clearly gains."""


class Train(Section):
    """Gradient descent with Adam."""

    epochs: Annotated[int, Field(ge=0)] | None = None
    """Passes over the training samples. Default: a bound from the size of the cohort, within which
    validation chooses, before a refit on all training samples."""
    patience: PositiveInt | None = None
    """Stop early after this many epochs without more bits in validation, then refit on all
    training samples for the best number."""
    batch_size: Annotated[int, Field(ge=2)] | None = None
    """Samples in each step, over all workers together. Default: from the size of the cohort."""
    learning_rate: PositiveFloat = 0.001
    """The rate in the first epoch. The `default` encoder learns at ten times this."""
    decay: Annotated[float, Field(gt=0, le=1)] = 0.1
    """The rate falls exponentially, to this share of the first in the last epoch."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """`auto` takes CUDA where there is one."""
    checkpoint_seconds: NonNegativeFloat = 60
    """The least time between checkpoints, which are taken at the end of an epoch."""
