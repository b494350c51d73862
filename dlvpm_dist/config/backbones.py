"""Job keys that describe a backbone, and ready ones for pathology's foundation models."""

from typing import Annotated, Any, Literal

from pydantic import Field, PositiveFloat, field_validator

from dlvpm_dist.config.section import Section

DEFAULT_BACKBONE = "efficientnet_b0.ra_in1k"
_IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
_LAYER_SCALED = {"img_size": 224, "init_values": 1e-5}
_GATED = {"mlp_layer": "SwiGLUPacked", "act_layer": "silu", "dynamic_img_size": True}
# As their model cards give them. The key is the repository on the Hugging Face Hub.
FOUNDATION_MODELS: dict[str, dict[str, Any]] = {
    "MahmoodLab/UNI": {
        "backbone": "vit_large_patch16_224",
        "backbone_options": _LAYER_SCALED | {"dynamic_img_size": True},
        **_IMAGENET,
    },
    "MahmoodLab/UNI2-h": {
        "backbone": "vit_giant_patch14_224",
        "backbone_options": _LAYER_SCALED
        | _GATED
        | {"depth": 24, "num_heads": 24, "embed_dim": 1536, "mlp_ratio": 2.66667 * 2}
        | {"no_embed_class": True, "reg_tokens": 8},
        **_IMAGENET,
    },
    "paige-ai/Virchow2": {
        "backbone": "vit_huge_patch14_224",
        "backbone_options": _LAYER_SCALED | _GATED | {"reg_tokens": 4, "mlp_ratio": 5.3375},
        "pooling": "class+mean",
        **_IMAGENET,
    },
    "bioptimus/H-optimus-0": {
        "backbone": "vit_giant_patch14_reg4_dinov2",
        "backbone_options": _LAYER_SCALED,
        "mean": (0.707223, 0.578729, 0.703617),
        "std": (0.211883, 0.230117, 0.177517),
    },
}


class BackboneSettings(Section):
    backbone: str = DEFAULT_BACKBONE
    """A timm model, an `hf-hub:` name, or one of `uni`, `uni2-h`, `virchow2` and `h-optimus-0`.
    Its pretrained weights are downloaded on first use."""
    backbone_options: dict[str, Any] = Field(default_factory=dict)
    """Keywords for `timm.create_model`, with layers by name: `{mlp_layer: SwiGLUPacked}`."""
    mean: tuple[float, float, float] | None = None
    """What is taken from red, green and blue, on a scale of 0 to 1. Default: the backbone's own."""
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] | None = None
    """What they are then divided by. Default: the backbone's own."""
    pooling: Literal["class", "mean", "class+mean"] | None = None
    """For a transformer: its class token, the mean of its patch tokens, or both side by side.
    Default: the backbone's own."""
    input_size: Annotated[int, Field(ge=32, le=1024)] | None = None
    """Resize tiles to this many pixels for the backbone. 112 is about four times quicker."""

    @field_validator("backbone_options")
    @classmethod
    def _name_no_file(cls, options: dict[str, Any]) -> dict[str, Any]:
        for key in options:
            if key.startswith(("pretrained", "checkpoint", "cache", "model_name")):
                raise ValueError(f"'{key}' is no part of an architecture. Give a file as `weights`")
        return options

    @property
    def foundation_model(self) -> str | None:
        """Give the repository of the foundation model that `backbone` names, if it names one."""
        name = self.backbone.lower().removeprefix("hf-hub:").removeprefix("hf_hub:")
        known = (r for r in FOUNDATION_MODELS if name in (r.lower(), r.lower().partition("/")[2]))
        return next(known, None)
