"""A timm image model that turns tiles into features, for training and for fast inference."""

import copy
import os
import shutil
from typing import Any, Self

import numpy as np
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_weights
from torch.utils.checkpoint import checkpoint

from dlvpm_dist.config.backbones import BackboneSettings
from dlvpm_dist.errors import UserError, import_extra
from dlvpm_dist.maths.devices import in_full_precision
from dlvpm_dist.models.timm_networks import build_network

# In images of 224 pixels. EfficientNet-B0's activations take about 90 MB for each, in float32.
_IMAGES_AT_ONCE = {"cpu": 4, "cuda": 128}
TILES_WORTH_COMPILING = 50_000
"""For one worker. Compiling takes about a minute, which a shorter job does not win back."""
LARGEST_ROUNDING_ERROR = 0.01
"""The most that half precision may move features, as a share of their spread between tiles.
Rounding differs with the last bits of the weights, and so with the number of workers."""


class Backbone(nn.Module):
    """Maps uint8 RGB tiles [batch, height, width, 3] to pooled features [batch, n_features].

    BatchNorm always uses its stored statistics, so a tile's features do not depend on its batch or
    on the number of workers. `weights` is a file to use in place of a download. Tiles are resized
    to `input_size`, or to the one size that the network takes.
    """

    mean: torch.Tensor
    std: torch.Tensor

    def __init__(
        self,
        settings: BackboneSettings,
        *,
        pretrained: bool = True,
        weights: str | None = None,
        half_precision: bool = False,
    ) -> None:
        super().__init__()
        self.network, own = build_network(settings, pretrained, weights)
        self.half_precision, self.pooling = half_precision, own.pooling
        expected, options = self.network.pretrained_cfg, own.backbone_options
        side = options.get("img_size") or expected["input_size"][1]
        is_fixed = expected.get("fixed_input_size") or "img_size" in options
        if is_fixed and own.input_size not in (None, side) and not options.get("dynamic_img_size"):
            raise UserError(
                f"The backbone '{settings.backbone}' takes only {side} pixels. Remove input_size."
            )
        side = own.input_size or (side if is_fixed else None)
        self.input_size = side and (side, side)
        self.n_features: int = self.network.head_hidden_size
        if own.pooling:
            if not getattr(self.network, "num_prefix_tokens", 0):
                raise UserError(f"'{settings.backbone}' has no class token. Remove `pooling`.")
            self.n_features = self.network.num_features * len(own.pooling.split("+"))
        for name, given in {"mean": own.mean, "std": own.std}.items():
            self.register_buffer(name, 255 * torch.tensor(given or expected[name]).view(3, 1, 1))
        self.train()

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for module in self.modules():
            if isinstance(module, nn.modules.batchnorm._BatchNorm):
                module.eval()
        return self

    def normalize(self, tiles: torch.Tensor) -> torch.Tensor:
        """The network's input. Permuting, without a copy, leaves it channels-last."""
        images = tiles.permute(0, 3, 1, 2)
        if self.input_size and images.shape[2:] != self.input_size:
            # Only a CPU can resize bytes, which it does several times faster than floats.
            images = images if images.is_cpu else images.float()
            images = functional.interpolate(images, self.input_size, mode="bicubic", antialias=True)
        return (images.float() - self.mean) / self.std

    def pooled(self, images: torch.Tensor) -> torch.Tensor:
        """Compute the features of normalised images."""
        if not self.pooling:
            return self.network(images)
        tokens = self.network.forward_features(images)
        kinds = {"class": tokens[:, 0], "mean": tokens[:, self.network.num_prefix_tokens :].mean(1)}
        return torch.cat([kinds[kind] for kind in self.pooling.split("+")], dim=1)

    def forward(self, tiles: torch.Tensor) -> torch.Tensor:
        return self.pooled(self.normalize(tiles))

    def in_parts(self, tiles: torch.Tensor) -> torch.Tensor:
        """Run in checkpointed parts, so that memory in training does not grow with the batch."""
        if not len(tiles):
            return self.mean.new_zeros(0, self.n_features)
        height, width = self.input_size or tiles.shape[1:3]
        at_once = max(1, _IMAGES_AT_ONCE[tiles.device.type] * 224**2 // (height * width))
        half = self.half_precision and tiles.is_cuda and torch.cuda.is_bf16_supported(False)
        with torch.autocast(tiles.device.type, torch.bfloat16, enabled=half):
            *earlier, last = tiles.split(at_once)
            parts = [checkpoint(self, part, use_reentrant=False) for part in earlier]
            return torch.cat([*parts, self(last)]).float()

    def freeze_all_but(self, last_stages: int) -> None:
        """Fix the weights before the last stages, as timm divides the network."""
        group = import_extra("timm.models", "slides").group_parameters
        stages = group(self.network, self.network.group_matcher(coarse=True), return_values=True)
        for _, parameters in sorted(stages.items())[:-last_stages]:
            for parameter in parameters:
                parameter.requires_grad_(False)


@torch.no_grad()
def fold_batch_norms(network: nn.Module, images: torch.Tensor) -> nn.Module:
    """A copy for inference, with each BatchNorm merged into the convolution that feeds it."""
    folded = copy.deepcopy(network).eval()
    latest: list[Any] = [None, None]
    feeds: dict[str, nn.Conv2d] = {}

    def watch(name: str, module: nn.Module) -> Any:
        def hook(_: nn.Module, inputs: tuple[torch.Tensor, ...], output: torch.Tensor) -> None:
            if isinstance(module, nn.Conv2d):
                latest[:] = module, output
            elif inputs[0] is latest[1]:
                feeds[name] = latest[0]

        return module.register_forward_hook(hook)

    layers = [
        (n, m) for n, m in folded.named_modules() if isinstance(m, nn.Conv2d | nn.BatchNorm2d)
    ]
    hooks = [watch(name, module) for name, module in layers]
    expected = folded(images)
    for handle in hooks:
        handle.remove()
    for name, conv in feeds.items():
        norm: Any = folded.get_submodule(name)
        statistics = norm.running_mean, norm.running_var, norm.eps
        conv.weight, conv.bias = fuse_conv_bn_weights(
            conv.weight, conv.bias, *statistics, norm.weight, norm.bias
        )
        # timm's BatchNorm layers carry their activation.
        folded.set_submodule(name, getattr(norm, "act", nn.Identity()))
    # Folding is wrong where a convolution also feeds a skip, or standardises its own weights.
    unchanged = (folded(images) - expected).norm() <= 1e-3 * expected.norm()
    return folded if unchanged else copy.deepcopy(network).eval()


class Embedder:
    """Fast inference: uint8 tiles [n, height, width, 3] to float32 features [n, n_features].

    Build one in each worker. `half` comes from `is_stable_in_float16`, and `expected_tiles`
    is this worker's share of the job. The backbone given is left as it was.
    """

    def __init__(
        self,
        backbone: Backbone,
        *,
        device: str = "cpu",
        half: bool = False,
        expected_tiles: int = 0,
    ) -> None:
        self.device = torch.device(device)
        # On a CPU, the activations of a small batch stay in cache.
        self.batch_size = 4 if self.device.type == "cpu" else 128
        self.backbone = copy.deepcopy(backbone).cpu().eval().requires_grad_(False)
        noise = np.random.default_rng(0).integers(0, 256, (1, 224, 224, 3), np.uint8)
        probe = self.backbone.normalize(torch.from_numpy(noise))
        network: Any = fold_batch_norms(self.backbone.network, probe)
        self.input_dtype = torch.float16 if half else torch.float32
        self.backbone.network = network.to(self.input_dtype, memory_format=torch.channels_last)
        self.backbone.to(self.device)
        has_compiler = shutil.which(os.environ.get("CXX", "g++")) is not None
        self.compiled = has_compiler and expected_tiles >= TILES_WORTH_COMPILING
        self._run = self._features
        if self.compiled:
            self._run = torch.compile(self._features, dynamic=False, options={"freezing": True})

    def _features(self, tiles: torch.Tensor) -> torch.Tensor:
        return self.backbone.pooled(self.backbone.normalize(tiles).to(self.input_dtype)).float()

    @torch.no_grad()
    @in_full_precision()
    def __call__(self, tiles: np.ndarray) -> np.ndarray:
        features = np.empty((len(tiles), self.backbone.n_features), np.float32)
        for start in range(0, len(tiles), self.batch_size):
            part = tiles[start : start + self.batch_size]
            # Every batch has one shape, so a tile's features do not depend on its neighbours.
            batch = np.zeros((self.batch_size, *part.shape[1:]), np.uint8)
            batch[: len(part)] = part
            output = self._run(torch.from_numpy(batch).to(self.device))
            features[start : start + len(part)] = output[: len(part)].cpu().numpy()
        return features


def is_stable_in_float16(backbone: Backbone, tiles: np.ndarray, device: str) -> bool:
    """Whether these tiles' features stay much the same in float16.

    Call it once, on a few dozen training tiles, and give the answer to every worker.
    """
    exact, rounded = (Embedder(backbone, device=device, half=half)(tiles) for half in (False, True))
    spread = np.linalg.norm(exact - exact.mean(axis=0))
    return bool(np.linalg.norm(rounded - exact) < LARGEST_ROUNDING_ERROR * spread)
