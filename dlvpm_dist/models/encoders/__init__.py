"""Each view's network. A new one is a file here, and a line in `config.model.ENCODERS`."""

import inspect
import pkgutil
from functools import partial
from typing import Any, get_type_hints

import torch
from pydantic import TypeAdapter, ValidationError
from torch import nn

from dlvpm_dist.config.model import ENCODERS, EncoderSettings
from dlvpm_dist.errors import UserError, suggestion
from dlvpm_dist.models.architecture import Architecture
from dlvpm_dist.models.encoders.base import Encoder, StartableEncoder
from dlvpm_dist.models.encoders.custom import CustomEncoder
from dlvpm_dist.models.encoders.version1 import ENCODERS_OF_VERSION_1

MOST_WEIGHTS = 500_000_000
"""With their gradients and Adam's moments, these take 8 GB."""


def _built_in(name: str) -> type[Encoder]:
    return pkgutil.resolve_name(f"{__name__}.{ENCODERS[name]}")


def can_start_at_closed_form(name: str) -> bool:
    return name in ENCODERS and issubclass(_built_in(name), StartableEncoder)


def build_encoder(
    settings: EncoderSettings, n_features: int, module: nn.Module | None, architecture: Architecture
) -> Encoder:
    """Build a view's encoder, around the user's own `module` if it has one."""
    n_dlvs = architecture.n_dlvs
    noise = settings.model_dump(include={"dropout", "input_noise"}, exclude_none=True)
    if module is not None:
        return CustomEncoder(n_features, n_dlvs, module, **noise)
    older = (
        ENCODERS_OF_VERSION_1.get(settings.encoder) if architecture.encoder_version == 1 else None
    )
    kind = older or _built_in(settings.encoder)
    options = _checked_options(kind, settings) | noise
    options |= {"refines": True} if architecture.refines else {}
    build = partial(kind, n_features, n_dlvs, **options)
    if settings.encoder_options:
        with torch.device("meta"):
            size = sum(parameter.numel() for parameter in build().parameters())
        if size > MOST_WEIGHTS:
            raise UserError(
                f"its encoder would have {size:,} weights, and the limit is {MOST_WEIGHTS:,}. "
                "Give it narrower layers in encoder_options."
            )
    return build()


def _checked_options(kind: type[Encoder], settings: EncoderSettings) -> dict[str, Any]:
    parameters = inspect.signature(kind).parameters.values()
    known = [p.name for p in parameters if p.kind == p.KEYWORD_ONLY]
    types = get_type_hints(kind.__init__, include_extras=True)
    checked = {}
    for key, value in settings.encoder_options.items():
        if key not in known:
            hint = suggestion(key, known)
            raise UserError(f"the {settings.encoder} encoder has no option '{key}'. {hint}")
        try:
            checked[key] = TypeAdapter(types.get(key, Any)).validate_python(value)
        except ValidationError as error:
            raise UserError(f"encoder_options.{key}: {error.errors()[0]['msg']}.") from None
    return checked
