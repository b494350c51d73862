"""Encoders for a patient's mean tile features at several magnifications."""

from collections.abc import Mapping

import numpy as np
import torch
from pydantic import NonNegativeFloat
from torch import Tensor, nn

from dlvpm_dist.models.encoders.base import Encoder, Width
from dlvpm_dist.models.encoders.default import DefaultEncoder
from dlvpm_dist.models.encoders.linear import ScaledLinear
from dlvpm_dist.models.encoders.mlp import hidden_layers
from dlvpm_dist.models.noise import GaussianNoise
from dlvpm_dist.models.view_products import View, densified

_WIDTH = 128


class TwinsEncoder(Encoder):
    """The histology encoder of Ing et al. (2025). Each magnification's features go through the
    Twins layer that followed its backbone, which trains on; a dense layer then combines them.

    The features come in `blocks`, one for each magnification.
    """

    sizes: Tensor
    centre: Tensor

    def __init__(
        self,
        n_features: int,
        n_dlvs: int,
        *,
        dropout: float = 0.5,
        input_noise: NonNegativeFloat = 0,
        width: Width = _WIDTH,
        blocks: Width = 1,
        representation: Width = 512,
    ) -> None:
        super().__init__()
        width = max(width, 2 * n_dlvs)
        self.noise = GaussianNoise(input_noise)
        self.twins = ScaledLinear(n_features, representation)
        self.bias = nn.ParameterList(torch.zeros(representation) for _ in range(blocks))
        self.combine = nn.Sequential(*hidden_layers(blocks * representation, [width], dropout))
        self.last = nn.Linear(width, n_dlvs, bias=False)
        edges = torch.linspace(0, n_features, blocks + 1).round().long()
        self.register_buffer("sizes", edges.diff())
        self.register_buffer("centre", torch.zeros(blocks * representation))
        self._keep_sizes()
        self.register_load_state_dict_post_hook(TwinsEncoder._keep_sizes)

    def _keep_sizes(self, *_: object) -> None:
        """Copy the blocks' sizes to the host, so that no step waits to read them from a GPU."""
        self.host_sizes: list[int] = [] if self.sizes.is_meta else self.sizes.tolist()

    @torch.no_grad()
    def adopt(self, pretrained: Mapping[str, np.ndarray]) -> None:
        weight, bias, sizes = (torch.tensor(pretrained[k]) for k in ("weight", "bias", "sizes"))
        # ReLU lets one factor through, which brings the layer's spread between patients to 1.
        spread = (weight.square().sum(1).mean() / len(sizes)).sqrt()
        self.twins.start_at(weight.T / spread)
        self.sizes.zero_()[: len(sizes)] = sizes
        self._keep_sizes()
        for own, of_twins in zip(self.bias, bias, strict=False):
            own.copy_(of_twins / spread)
        self.centre.copy_(torch.cat([*self.bias]).relu())

    def representations(self, features: Tensor) -> Tensor:
        sizes = self.host_sizes
        parts = zip(features.split(sizes, 1), self.twins.weight.split(sizes, 1), strict=True)
        linear = torch.stack([part @ weight.T for part, weight in parts], dim=1) * self.twins.scale
        return (linear + torch.stack([*self.bias])).relu().flatten(1)

    def forward(self, features: Tensor) -> Tensor:
        # What all patients share would drown their differences in the normalisation.
        return self.last(self.combine(self.representations(self.noise(features)) - self.centre))


class HistologyEncoder(DefaultEncoder):
    """The default encoder, with the paper's network as a further branch that starts at zero."""

    def __init__(
        self,
        n_features: int,
        n_dlvs: int,
        refines: bool = False,
        *,
        dropout: float = 0.5,
        input_noise: NonNegativeFloat | None = None,
        width: Width | None = None,
        blocks: Width = 1,
        representation: Width = 512,
    ) -> None:
        super().__init__(n_features, n_dlvs, refines, input_noise=input_noise, width=width)
        self.magnifications = TwinsEncoder(
            n_features,
            n_dlvs,
            dropout=dropout,
            input_noise=1 if input_noise is None else input_noise,
            width=width or _WIDTH,
            blocks=blocks,
            representation=representation,
        )
        nn.init.zeros_(self.magnifications.last.weight)

    def adopt(self, pretrained: Mapping[str, np.ndarray]) -> None:
        self.magnifications.adopt(pretrained)

    def inputs(self, features: View, confounds: Tensor | None) -> Tensor:
        sketched = super().inputs(features, confounds)
        if not self.has_network:
            return sketched
        return torch.cat([sketched, densified(features, sketched.device)], dim=1)

    def network(self, inputs: Tensor) -> Tensor:
        features = inputs[:, self.n_dlvs + self.n_sketched :]
        return super().network(inputs) + self.magnifications(features)
