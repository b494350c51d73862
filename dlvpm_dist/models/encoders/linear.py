"""A linear map: with it, DLVPM is path CCA."""

import torch
from torch import Tensor, nn

from dlvpm_dist import constants
from dlvpm_dist.maths.path_ridge import LinearStart
from dlvpm_dist.maths.products import linear
from dlvpm_dist.models.encoders.base import StartableEncoder
from dlvpm_dist.models.noise import Dropout, GaussianNoise


class ScaledLinear(nn.Module):
    """A linear map whose weights are stored in units of their size at the start.

    Adam moves every weight by about the learning rate. Stored plainly, the thousands of tiny
    weights of a closed-form start would be lost in one step.
    """

    scale: Tensor

    def __init__(self, n_inputs: int, n_outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(n_outputs, n_inputs) * n_inputs**-0.5)
        self.register_buffer("scale", torch.ones(n_outputs))

    @torch.no_grad()
    def start_at(self, weights: Tensor) -> None:
        """weights [inputs, outputs]."""
        self.scale.copy_(
            weights.square().mean(0).sqrt().clamp(min=1e-30) / constants.STORED_WEIGHT_SIZE
        )
        self.weight.copy_((weights / self.scale).T)

    def forward(self, inputs: Tensor) -> Tensor:
        return linear(inputs, self.weight) * self.scale


class LinearEncoder(StartableEncoder):
    def __init__(
        self, n_features: int, n_dlvs: int, *, dropout: float = 0, input_noise: float = 0
    ) -> None:
        super().__init__()
        self.noise = nn.Sequential(GaussianNoise(input_noise), Dropout(dropout))
        self.linear = ScaledLinear(n_features, n_dlvs)

    def start_at(self, start: LinearStart) -> None:
        self.linear.start_at(torch.tensor(start.weights))

    def forward(self, features: Tensor) -> Tensor:
        return self.linear(self.noise(features))
