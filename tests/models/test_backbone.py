import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from torch import nn

from dlvpm_dist.config.backbones import BackboneSettings
from dlvpm_dist.errors import UserError
from dlvpm_dist.models import backbone as module
from dlvpm_dist.models.backbone import Backbone, Embedder, fold_batch_norms, is_stable_in_float16

TILES = np.random.default_rng(0).integers(0, 256, (7, 64, 64, 3), np.uint8)


def built(name, weights=None, **keys):
    return Backbone(BackboneSettings(backbone=name, **keys), pretrained=False, weights=weights)


def untrained(name):
    torch.manual_seed(0)
    backbone = built(name)
    for layer in backbone.modules():
        if isinstance(layer, nn.BatchNorm2d):
            for values in (layer.running_var, layer.weight):
                nn.init.uniform_(values, 0.7, 1.3)
            nn.init.normal_(layer.running_mean, std=0.1)
    return backbone


def batch_norms(network):
    return sum(isinstance(layer, nn.BatchNorm2d) for layer in network.modules())


@pytest.mark.parametrize("name", ["efficientnet_b0", "test_resnet", "test_vit"])
def test_fast_inference_matches_the_plain_model(name):
    backbone = untrained(name).eval()
    before = batch_norms(backbone)
    embed = Embedder(backbone)
    expected = backbone(torch.from_numpy(TILES)).detach().numpy()
    features = embed(TILES)
    assert features.shape == (7, backbone.n_features)
    np.testing.assert_allclose(features, expected, atol=1e-4 * np.abs(expected).max())
    np.testing.assert_allclose(embed(TILES[5:6]), features[5:6], atol=1e-6)
    assert (batch_norms(embed.backbone), batch_norms(backbone)) == (0, before)
    assert embed(TILES[:0]).shape == (0, backbone.n_features)


def test_input_is_normalised_as_timm_does():
    backbone = untrained("test_resnet")
    settings = timm.data.resolve_model_data_config(backbone.network)
    transform = timm.data.create_transform(
        64, mean=settings["mean"], std=settings["std"], crop_pct=1
    )
    expected = transform(torch.from_numpy(TILES).permute(0, 3, 1, 2) / 255)
    torch.testing.assert_close(backbone.normalize(torch.from_numpy(TILES)), expected)


def test_training_does_not_mix_the_tiles_of_a_batch():
    backbone, tiles = untrained("test_efficientnet").train(), torch.from_numpy(TILES)
    features = backbone(tiles)
    torch.testing.assert_close(features[:2], backbone(tiles[:2]))
    features.sum().backward()
    assert all(parameter.grad is not None for parameter in backbone.parameters())


def test_a_convolution_that_also_feeds_a_skip_is_not_folded():
    class Skip(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.norm = nn.Conv2d(3, 3, 1), nn.BatchNorm2d(3)
            self.norm.running_var.fill_(4)

        def forward(self, images):
            hidden = self.conv(images)
            return hidden + self.norm(hidden)

    network, images = Skip().eval(), torch.ones(1, 3, 4, 4)
    torch.testing.assert_close(fold_batch_norms(network, images)(images), network(images))


def test_half_precision_is_refused_where_it_would_drown_the_differences():
    backbone = untrained("test_resnet")
    varied = TILES // 4 + np.arange(0, 175, 25, dtype=np.uint8)[:, None, None, None]
    alike = TILES[:1] // 2 + (TILES > 250)
    assert is_stable_in_float16(backbone, varied, "cpu")
    assert not is_stable_in_float16(backbone, alike, "cpu")


def test_weights_from_a_file(tmp_path):
    published, path = timm.create_model("test_resnet"), str(tmp_path / "model.safetensors")
    safetensors.torch.save_file(published.state_dict(), path)
    loaded = built("test_resnet", path).network
    torch.testing.assert_close(loaded.conv1.state_dict(), published.conv1.state_dict())
    with pytest.raises(UserError, match="does not fit the backbone"):
        built("test_vit", path)


def test_an_unknown_name_gets_a_suggestion():
    with pytest.raises(UserError, match="Did you mean 'efficientnet_b0'"):
        built("efficientnet-b0")


@pytest.mark.slow
def test_a_long_job_is_compiled_and_gives_the_same_features():
    backbone = untrained("test_efficientnet")
    embed = Embedder(backbone, expected_tiles=module.TILES_WORTH_COMPILING)
    assert embed.compiled
    np.testing.assert_allclose(embed(TILES), Embedder(backbone)(TILES), atol=1e-4)
