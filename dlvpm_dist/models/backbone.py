"""A timm image model that turns tiles into features, for training and for fast inference."""

import copy
import os
import shutil
from typing import Any, Self

import numpy as np
import safetensors.torch
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_weights

from dlvpm_dist import storage
from dlvpm_dist.config.histology import DEFAULT_BACKBONE
from dlvpm_dist.errors import UserError, import_extra, suggestion
from dlvpm_dist.maths.devices import in_full_precision

TILES_WORTH_COMPILING = 50_000
"""For one worker. Compiling takes about a minute, which a shorter job does not win back."""
LARGEST_ROUNDING_ERROR = 0.01
"""The most that half precision may move features, as a share of their spread between tiles.
Rounding differs with the last bits of the weights, and so with the number of workers."""


class Backbone(nn.Module):
    """Maps uint8 RGB tiles [batch, height, width, 3] to pooled features [batch, n_features].

    BatchNorm always uses its stored statistics, so a tile's features do not depend on its batch or
    on the number of workers. `weights` is a safetensors file to use in place of a download. Tiles
    are resized to `input_size`, or to the one size that the network takes.
    """

    mean: torch.Tensor
    std: torch.Tensor

    def __init__(
        self,
        name: str = DEFAULT_BACKBONE,
        *,
        pretrained: bool = True,
        weights: str | None = None,
        input_size: int | None = None,
    ) -> None:
        super().__init__()
        self.network = _create(name, pretrained and weights is None)
        if weights is not None:
            _load_weights(self.network, name, weights)
        expected = self.network.pretrained_cfg
        fixed = tuple(expected["input_size"][1:]) if expected.get("fixed_input_size") else None
        self.input_size = (input_size, input_size) if input_size else fixed
        if fixed and self.input_size != fixed:
            raise UserError(
                f"The backbone '{name}' takes only {fixed[0]} pixels. Remove input_size."
            )
        self.n_features: int = self.network.head_hidden_size
        self.register_buffer("mean", 255 * torch.tensor(expected["mean"]).view(3, 1, 1))
        self.register_buffer("std", 255 * torch.tensor(expected["std"]).view(3, 1, 1))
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

    def forward(self, tiles: torch.Tensor) -> torch.Tensor:
        return self.network(self.normalize(tiles))


def _create(name: str, pretrained: bool) -> Any:
    timm = import_extra("timm", "slides")
    if ":" not in name and not timm.is_model(name):
        hint = suggestion(name.partition(".")[0], timm.list_models())
        raise UserError(f"timm has no backbone named '{name}'. {hint}")
    try:
        return timm.create_model(name, pretrained=pretrained, num_classes=0)
    except (OSError, RuntimeError) as error:
        raise UserError(
            f"The backbone '{name}' could not be loaded: {error}\nCheck its name. Without network "
            "access, download its model.safetensors elsewhere and give that file as `weights`."
        ) from error


def _load_weights(network: nn.Module, name: str, location: str) -> None:
    try:
        tensors = safetensors.torch.load(storage.read_bytes(location))
        # Published files also hold the classifier, which is not used.
        missing = network.load_state_dict(tensors, strict=False).missing_keys
        if missing:
            raise RuntimeError(f"it lacks {missing[0]}")
    except (safetensors.SafetensorError, RuntimeError) as error:
        raise UserError(
            f"{location} is not a safetensors file of '{name}' weights: {str(error)[:200]}"
        ) from error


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
        return self.backbone.network(self.backbone.normalize(tiles).to(self.input_dtype)).float()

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
