"""Building a timm network from a job's keys, and loading its weights strictly."""

import io
import pickle
from collections.abc import Mapping
from typing import Any

import safetensors.torch
import torch

from dlvpm_dist import storage
from dlvpm_dist.config.backbones import FOUNDATION_MODELS, BackboneSettings
from dlvpm_dist.errors import UserError, import_extra, some, suggestion

_HUB = "hf-hub:", "hf_hub:"
_MLP_LAYERS = "Mlp", "GluMlp", "SwiGLU", "SwiGLUPacked"


def spelt_out[S: BackboneSettings](settings: S) -> S:
    """Name the architecture itself, so that it can be built again with no download."""
    if repository := settings.foundation_model:
        found = FOUNDATION_MODELS[repository]
    elif settings.backbone.startswith(_HUB):
        load = import_extra("timm.models", "slides").load_model_config_from_hf
        try:
            expected, architecture, options = load(settings.backbone.partition(":")[2])
        except (OSError, KeyError, ValueError) as error:
            raise _not_loaded(settings.backbone, error) from error
        size = {"img_size": expected["input_size"][1]} if expected.get("fixed_input_size") else {}
        found = {key: tuple(expected[key]) for key in ("mean", "std") if key in expected}
        found |= {"backbone": architecture, "backbone_options": size | options}
    else:
        return settings
    changes = {key: value for key, value in found.items() if not getattr(settings, key)}
    options = found["backbone_options"] | settings.backbone_options
    return settings.model_copy(
        update=changes | {"backbone": found["backbone"], "backbone_options": options}
    )


def build_network[S: BackboneSettings](
    settings: S, pretrained: bool, weights: str | None
) -> tuple[Any, S]:
    """Build the network without its classifier, and give the settings as they are spelt out."""
    timm, own = import_extra("timm", "slides"), spelt_out(settings)
    if ":" not in own.backbone and not timm.is_model(own.backbone):
        hint = suggestion(own.backbone.partition(".")[0], timm.list_models())
        raise UserError(f"timm has no backbone named '{own.backbone}'. {hint}")
    options = own.backbone_options | {"num_classes": 0}
    if layer := options.get("mlp_layer"):
        if layer not in _MLP_LAYERS:
            raise UserError(f"Unknown mlp_layer '{layer}'. {suggestion(str(layer), _MLP_LAYERS)}")
        options["mlp_layer"] = getattr(timm.layers, layer)
    downloads, is_on_hub = pretrained and not weights, own is not settings
    try:
        network = timm.create_model(own.backbone, downloads and not is_on_hub, **options)
        if downloads and is_on_hub:
            repository = settings.foundation_model or settings.backbone.partition(":")[2]
            _load_strictly(network, timm.models.load_state_dict_from_hf(repository), repository)
    except (TypeError, AssertionError) as error:
        raise UserError(f"backbone_options do not fit '{own.backbone}': {error}") from error
    except (OSError, RuntimeError) as error:
        raise _not_loaded(settings.backbone, error) from error
    if weights:
        _load_strictly(network, _read_weights(weights), weights)
    return network, own


def _not_loaded(name: str, error: Exception) -> UserError:
    return UserError(
        f"The backbone '{name}' could not be loaded: {error}\nCheck its name. A gated model needs "
        "`hf auth login`. Without network access, download its weights elsewhere and give that "
        "file as `weights`."
    )


def _read_weights(location: str) -> Mapping[str, torch.Tensor]:
    content = storage.read_bytes(location)
    try:
        if storage.base_name(location).endswith((".bin", ".pt", ".pth")):
            return dict(torch.load(io.BytesIO(content), "cpu", weights_only=True))
        return safetensors.torch.load(content)
    except (safetensors.SafetensorError, pickle.UnpicklingError, RuntimeError) as error:
        raise UserError(f"{location} is not a file of weights: {str(error)[:200]}") from error


def _load_strictly(network: Any, tensors: Mapping[str, torch.Tensor], origin: str) -> None:
    """Every tensor must have its place, but for the classifier's, which is not used."""
    classifier = network.pretrained_cfg.get("classifier") or ()
    heads = [classifier] if isinstance(classifier, str) else classifier
    remedy = "Check `backbone`, and give it the `backbone_options` of its model card."
    try:
        missing, spare = network.load_state_dict(tensors, strict=False)
    except RuntimeError as error:
        cause = str(error).split("\n")[1].strip()[:200]
        raise UserError(f"{origin} does not fit the backbone: {cause} {remedy}") from error
    spare = [name for name in spare if name.rpartition(".")[0] not in heads]
    if missing or spare:
        fault = f"lacks {some(missing)}" if missing else f"also has {some(spare)}"
        raise UserError(f"{origin} does not fit the backbone: it {fault}. {remedy}")
