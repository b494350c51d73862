"""The `default` and `histology` encoders of format version 1, which only score stored models."""

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from dlvpm_dist.models.encoders.base import Encoder
from dlvpm_dist.models.encoders.histology import TwinsEncoder
from dlvpm_dist.models.encoders.linear import ScaledLinear
from dlvpm_dist.models.encoders.mlp import hidden_layers

_MOST_COMPONENTS = 64


class DefaultEncoder1(Encoder):
    mean: Tensor
    start: Tensor
    blend: Tensor

    def __init__(
        self,
        n_features: int,
        n_dlvs: int,
        *,
        dropout: float = 0,
        input_noise: float | None = None,
        width: PositiveInt = 128,
    ) -> None:
        super().__init__()
        width = max(width, 2 * n_dlvs)
        self.sizes = [n_dlvs, min(n_features, _MOST_COMPONENTS)]
        self.path, self.projection = (ScaledLinear(n_features, size) for size in self.sizes)
        self.first = nn.Sequential(*hidden_layers(self.sizes[1], [width], dropout))
        self.second = nn.Sequential(*hidden_layers(width, [width], dropout))
        self.last = nn.Linear(width, n_dlvs, bias=False)
        self.register_buffer("mean", torch.zeros(n_features))
        self.register_buffer("start", torch.zeros(n_features, n_dlvs))
        self.register_buffer("blend", torch.ones(()))
        self.register_buffer("noise_sd", torch.zeros(sum(self.sizes)))

    def forward(self, features: Tensor) -> Tensor:
        centred = features - self.mean
        narrow = torch.cat([self.path(centred), self.projection(centred)], dim=1)
        linear, projected = narrow.split(self.sizes, 1)
        hidden = self.first(projected)
        trained = linear + self.last(hidden.add(self.second(hidden), alpha=0.5))
        return torch.lerp(centred @ self.start, trained, self.blend)


class HistologyEncoder1(DefaultEncoder1):
    def __init__(
        self,
        n_features: int,
        n_dlvs: int,
        *,
        dropout: float = 0,
        input_noise: float | None = None,
        width: PositiveInt = 128,
        blocks: PositiveInt = 1,
        representation: PositiveInt = 512,
    ) -> None:
        super().__init__(n_features, n_dlvs, width=width)
        self.magnifications = TwinsEncoder(
            n_features, n_dlvs, width=width, blocks=blocks, representation=representation
        )

    def forward(self, features: Tensor) -> Tensor:
        return super().forward(features) + self.blend * self.magnifications(features)


ENCODERS_OF_VERSION_1 = {"default": DefaultEncoder1, "histology": HistologyEncoder1}
