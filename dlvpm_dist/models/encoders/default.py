"""The default: a linear path that starts at the closed form, plus a nonlinear branch."""

import numpy as np
import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn

from dlvpm_dist.maths.path_ridge import MOST_COMPONENTS, LinearStart
from dlvpm_dist.models.encoders.base import StartableEncoder
from dlvpm_dist.models.encoders.linear import ScaledLinear
from dlvpm_dist.models.encoders.mlp import hidden_layers
from dlvpm_dist.models.noise import GaussianNoise

_PATH_STIFFNESS, _PROJECTION_STIFFNESS = 3.0, 10.0
_PATH_NOISE, _BRANCH_NOISE, _NOISE_OVER_FLOOR = 1.5, 0.4, 1.25
_PATIENTS_FOR_FULL_NOISE = 2000


class DefaultEncoder(StartableEncoder):
    """The branch reads a projection that starts at the leading principal components, so its
    cost hardly grows with the width of the view. Its last layer starts at zero.

    Unless `input_noise` is set, noise is added after the wide layers, where it is cheap: to the
    projection, and to each linear DLV by how far it could have been fitted by chance. That lets
    the branch take over a DLV that only looks good on training patients.
    """

    rate_factor = 10
    mean: Tensor
    start: Tensor
    blend: Tensor

    def __init__(
        self,
        n_features: int,
        n_dlvs: int,
        *,
        dropout: float = 0,
        input_noise: NonNegativeFloat | None = None,
        width: PositiveInt = 128,
    ) -> None:
        super().__init__()
        width = max(width, 2 * n_dlvs)
        self.sizes = [n_dlvs, min(n_features, MOST_COMPONENTS)]
        self.input_noise = GaussianNoise(input_noise or 0)
        self.path, self.projection = (ScaledLinear(n_features, size) for size in self.sizes)
        self.inner_noise = GaussianNoise(float(input_noise is None))
        self.first = nn.Sequential(*hidden_layers(self.sizes[1], [width], dropout))
        self.second = nn.Sequential(*hidden_layers(width, [width], dropout))
        self.last = nn.Linear(width, n_dlvs, bias=False)
        nn.init.zeros_(self.last.weight)
        self.register_buffer("mean", torch.zeros(n_features))
        self.register_buffer("start", torch.zeros(n_features, n_dlvs))
        self.register_buffer("blend", torch.ones(()))
        self.noise_sd: Tensor
        self.register_buffer("noise_sd", torch.zeros(sum(self.sizes)))
        self.noise_sd[n_dlvs:] = _BRANCH_NOISE

    @torch.no_grad()
    def start_at(self, start: LinearStart) -> None:
        if np.linalg.norm(start.mean) > np.sqrt(start.variances.sum()):
            self.mean.copy_(torch.from_numpy(start.mean))
        self.start.copy_(torch.from_numpy(start.weights))
        path_noise = _PATH_NOISE * torch.from_numpy(start.fragility) / start.patients**0.5
        self.noise_sd[: self.sizes[0]] = path_noise
        self.noise_sd[self.sizes[0] :] = _branch_noise(start)
        self.path.start_at(self.start, _PATH_STIFFNESS)
        # A view of low rank has too few components, and the spare rows start near zero.
        axes = self.projection.weight.T * 1e-3
        axes[:, : start.components.shape[1]] = torch.from_numpy(start.components)
        self.projection.start_at(axes / float(start.variances.mean()) ** 0.5, _PROJECTION_STIFFNESS)
        # Fewer patients than features cannot improve on the components, and it halves a step.
        self.projection.requires_grad_(start.patients > len(start.mean))

    def forward(self, features: Tensor) -> Tensor:
        # Most views arrive centred, and on a CPU the copy would take a fifth of the step.
        is_centred = self.mean.is_cpu and not self.mean.any()
        centred = self.input_noise(features if is_centred else features - self.mean)
        narrow = torch.cat([self.path(centred), self.projection(centred)], dim=1)
        linear, projected = self.inner_noise(narrow, self.noise_sd).split(self.sizes, 1)
        hidden = self.first(projected)
        trained = linear + self.last(hidden.add(self.second(hidden), alpha=0.5))
        return trained if self.training else torch.lerp(centred @ self.start, trained, self.blend)


def _branch_noise(start: LinearStart) -> float:
    """Enough to drown the weakest components of a wide view, by which the branch could tell
    patients apart and memorise them. A large cohort needs less."""
    floor = (start.variances[-1] / start.variances.mean()) ** 0.5
    width = min(1, len(start.mean) / MOST_COMPONENTS)
    scarcity = min(1, _PATIENTS_FOR_FULL_NOISE / start.patients) ** 0.5
    return float(max(_BRANCH_NOISE, _NOISE_OVER_FLOOR * floor * width) * scarcity)
