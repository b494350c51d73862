"""Small stand-ins with the structure of each model card. The gated weights have not run."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from pydantic import ValidationError
from timm.layers import SwiGLUPacked

from dlvpm_dist.config.backbones import BackboneSettings
from dlvpm_dist.config.histology import Embedding
from dlvpm_dist.errors import UserError
from dlvpm_dist.models.backbone import Backbone, Embedder
from dlvpm_dist.models.timm_networks import spelt_out
from dlvpm_dist.slides.embedders import Embedders
from dlvpm_dist.training.checkpoint import tensors_to_bytes
from tests.histology import textures, tiny_backbone

SMALL = {"embed_dim": 48, "depth": 2, "num_heads": 3}
GATED = {"mlp_layer": SwiGLUPacked, "act_layer": torch.nn.SiLU}
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
# Each with its architecture, keywords and normalisation, and its published millions of weights.
CARDS = {
    "uni": ("vit_large_patch16_224", {}, IMAGENET, 303),
    "UNI2-h": (
        "vit_giant_patch14_224",
        GATED | {"mlp_ratio": 5.33334, "no_embed_class": True, "reg_tokens": 8},
        IMAGENET,
        681,
    ),
    "hf-hub:paige-ai/Virchow2": (
        "vit_huge_patch14_224",
        GATED | {"mlp_ratio": 5.3375, "reg_tokens": 4, "global_pool": ""},
        IMAGENET,
        632,
    ),
    "h-optimus-0": (
        "vit_giant_patch14_reg4_dinov2",
        {},
        ((0.707223, 0.578729, 0.703617), (0.211883, 0.230117, 0.177517)),
        1135,
    ),
}
TILES = textures(3, 224)


def stand_in(name):
    architecture, keywords, *_ = CARDS[name]
    torch.manual_seed(0)
    keywords = SMALL | keywords | {"img_size": 224, "init_values": 0.3, "num_classes": 0}
    return timm.create_model(architecture, **keywords).eval()


@pytest.mark.parametrize("name", CARDS)
def test_a_foundation_model_gives_the_features_of_its_card(name, tmp_path):
    model, (mean, std) = stand_in(name), map(torch.tensor, CARDS[name][2])
    torch.save(model.state_dict(), file := tmp_path / "pytorch_model.bin")
    output = model(((torch.from_numpy(TILES) / 255 - mean) / std).permute(0, 3, 1, 2)).detach()
    if "Virchow2" in name:
        output = torch.cat([output[:, 0], output[:, 5:].mean(1)], dim=1)
    ours = Backbone(BackboneSettings(backbone=name, backbone_options=SMALL), weights=str(file))
    np.testing.assert_allclose(Embedder(ours)(TILES), output, atol=1e-4)


@pytest.mark.parametrize("name", CARDS)
def test_the_whole_architecture_has_its_published_size(name):
    with torch.device("meta"):
        backbone = Backbone(BackboneSettings(backbone=name), pretrained=False)
    size = sum(parameter.numel() for parameter in backbone.parameters())
    assert size / 1e6 == pytest.approx(CARDS[name][3], abs=1)


def test_weights_that_the_architecture_lacks_are_refused(tmp_path):
    safetensors.torch.save_file(stand_in("uni").state_dict(), file := tmp_path / "w.safetensors")
    plain = BackboneSettings(backbone="vit_large_patch16_224", backbone_options=SMALL)
    with pytest.raises(UserError, match=r"also has blocks\.0\.ls1\.gamma.*backbone_options"):
        Backbone(plain, weights=str(file))


def test_options_cannot_name_a_file_or_code():
    with pytest.raises(ValidationError, match="no part of an architecture"):
        BackboneSettings(backbone_options={"checkpoint_path": "x"})
    with pytest.raises(UserError, match="Unknown mlp_layer"):
        Backbone(BackboneSettings(backbone_options={"mlp_layer": "set_layer_config"}))


def test_a_hub_model_is_saved_so_that_it_needs_no_download(tmp_path, monkeypatch):
    config = {"architecture": "test_vit", "model_args": {"depth": 2}}
    config["pretrained_cfg"] = {"input_size": [3, 64, 64], "fixed_input_size": True}
    (file := tmp_path / "config.json").write_text(json.dumps(config))
    with monkeypatch.context() as hub:
        hub.setattr("timm.models._hub.download_from_hf", lambda *_, **__: str(file))
        settings = spelt_out(Embedding(backbone="hf-hub:a-lab/a-model"))
    backbone = Backbone(Embedding(**settings.model_dump(mode="json")), pretrained=False)
    assert len(backbone.network.blocks) == 2 and backbone.input_size == (64, 64)


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_embedder_opens(version, tmp_path):
    shutil.copy(Path(__file__).parents[1] / f"stored/embedder{version}/embedder.json", tmp_path)
    weights = tensors_to_bytes((backbone := tiny_backbone(64)).state_dict(prefix="backbone."))
    (tmp_path / "weights.safetensors").write_bytes(weights)
    features = Embedders.load(str(tmp_path)).embedder(20, "cpu", 0)(TILES)
    np.testing.assert_array_equal(features, Embedder(backbone)(TILES))
