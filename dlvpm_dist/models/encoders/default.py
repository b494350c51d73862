"""The default: the closed form, blended with a small network that reads the view's sketch."""

from typing import Any

import numpy as np
import torch
from pydantic import NonNegativeFloat
from torch import Tensor, nn

from dlvpm_dist import constants
from dlvpm_dist.maths.path_ridge import LinearStart
from dlvpm_dist.models.encoders.base import StartableEncoder, Width
from dlvpm_dist.models.encoders.mlp import hidden_layers
from dlvpm_dist.models.noise import GaussianNoise
from dlvpm_dist.models.sketch import Projection, Sketch, sketch_shape
from dlvpm_dist.models.view_products import View, projected


class DefaultEncoder(StartableEncoder):
    """Reads a fixed sketch, so that a step costs the same at any width. The network is a linear map
    that begins at the closed form, plus two hidden layers that begin at zero.

    Until it is given a sketch, the encoder is its closed form alone, and stores no more.
    """

    mean: Tensor
    directions: Tensor  # [features, dlvs + sketch]: the closed form's weights, then the sketch
    confound_mean: Tensor
    effects: Tensor  # [confounds, dlvs + sketch]
    visible: Tensor  # [sketch]: 1 for the columns that the hidden layers read
    noise_sd: Tensor
    start_share: Tensor  # 1 if the network corrects the closed form, and 0 if it stands alone
    start_noise_sd: Tensor
    mixing: Tensor  # [2 dlvs, dlvs]: from the closed form's and the network's outputs

    def __init__(
        self,
        n_features: int,
        n_dlvs: int,
        refines: bool = False,
        *,
        dropout: float = 0,
        input_noise: NonNegativeFloat | None = None,
        width: Width | None = None,
    ) -> None:
        """With `refines`, as in a small cohort, a narrow network corrects the closed form."""
        super().__init__()
        self.n_dlvs, self.input_noise, self.refines = n_dlvs, input_noise, refines
        if refines:
            self.n_sketched = min(n_features, constants.REFINING_COMPONENTS)
            self.rate_factor, usual_width = constants.REFINING_RATE_FACTOR, constants.REFINING_WIDTH
        else:
            self.n_sketched = sum(sketch_shape(n_features, n_dlvs))
            self.rate_factor, usual_width = constants.RATE_FACTOR, constants.WIDTH
        width = max(width or usual_width, 2 * n_dlvs)
        self.noise = GaussianNoise(float(input_noise != 0))
        self.start_noise = GaussianNoise(1)
        self.linear = nn.Linear(self.n_sketched, n_dlvs, bias=False)
        self.hidden = nn.Sequential(*hidden_layers(self.n_sketched, [width, width], dropout))
        self.last = nn.Linear(width, n_dlvs, bias=False)
        nn.init.zeros_(self.last.weight)
        self.register_buffer("mean", torch.zeros(n_features))
        self.register_buffer("directions", torch.zeros(n_features, n_dlvs))
        self.register_buffer("confound_mean", torch.zeros(0))
        self.register_buffer("effects", torch.zeros(0, 0))
        self.register_buffer("visible", torch.ones(self.n_sketched))
        self.register_buffer("noise_sd", torch.zeros(()))
        self.register_buffer("start_share", torch.zeros(()))
        self.register_buffer("start_noise_sd", torch.zeros(n_dlvs))
        self.register_buffer("mixing", torch.eye(2 * n_dlvs)[:, n_dlvs:].contiguous())
        self.register_load_state_dict_pre_hook(_take_stored_shapes)

    @property
    def has_network(self) -> bool:
        return self.directions.shape[1] > self.n_dlvs

    def start_at(self, start: LinearStart) -> None:
        self.mean.copy_(torch.tensor(start.mean))
        self.directions.copy_(torch.tensor(start.weights))

    @torch.no_grad()
    def read(self, sketch: Sketch) -> None:
        """Put the network on this sketch."""
        if self.refines:
            self._correct_start(sketch)
        else:
            self._imitate_start(sketch)
            self._regularise(sketch)
        self._project_on(sketch)

    def _correct_start(self, sketch: Sketch) -> None:
        """Make the network a correction to the closed form itself."""
        spread = (sketch.squared_length / sketch.samples) ** 0.5 / sketch.scale
        self.start_noise_sd.copy_(constants.START_NOISE * spread * self.directions.norm(dim=0))
        self.start_share.fill_(1)
        self.linear.requires_grad_(False).weight.zero_()
        self.visible[len(sketch.component_sds) :] = 0
        usual = sketch.component_sds[-1]
        self.noise_sd.fill_(usual if self.input_noise is None else self.input_noise * sketch.scale)

    def _imitate_start(self, sketch: Sketch) -> None:
        """Begin the network as near to the closed form as the sketch allows."""
        if self.directions.any():
            exact = sketch.projection.directions.double()
            inverse = torch.linalg.pinv(exact.T @ exact, rtol=1e-10, hermitian=True)
            self.linear.weight.copy_((inverse @ (exact.T @ self.directions.double())).T)

    def _project_on(self, sketch: Sketch) -> None:
        centring, basis = sketch.projection.centring, sketch.projection.directions
        # A view of low rank has fewer components.
        spare = basis.new_zeros(len(basis), self.n_sketched - basis.shape[1])
        both = Projection(centring, _as_stored(torch.cat([self.directions, basis, spare], dim=1)))
        self.mean, self.confound_mean = centring.mean, centring.confound_mean
        self.directions, self.effects = both.directions, both.effects

    def _regularise(self, sketch: Sketch) -> None:
        """Set what the hidden layers see, the noise and the weight decay by the cohort's size."""
        seen = sketch.samples // constants.SAMPLES_FOR_A_COMPONENT
        seen = max(seen, constants.FEWEST_COMPONENTS_SEEN, 2 * self.n_dlvs)
        self.visible[seen : sketch_shape(len(self.mean), self.n_dlvs)[0]] = 0
        # Components that are too weak to make a DLV show the level of the view's own noise.
        sds = sketch.component_sds[:seen]
        floor = np.median(sds[2 * self.n_dlvs :] or sds[-1:])
        noise = constants.NOISE_PER_ROOT_RATIO * (float(self.visible.sum()) / sketch.samples) ** 0.5
        usual = float(np.clip(noise, *constants.NOISE_RANGE) * floor)
        self.noise_sd.fill_(usual if self.input_noise is None else self.input_noise * sketch.scale)
        decay = constants.SAMPLES_FOR_UNIT_DECAY / sketch.samples
        self.weight_decay = min(decay, constants.MOST_DECAY)

    def inputs(self, features: View, confounds: Tensor | None) -> Tensor:
        """Project a view on the closed form and the sketch, cleared of the confounds. Otherwise the
        network would find, in their effects, what the head's regression misses."""
        values = projected(features, self.mean, self.directions)
        if confounds is None or not self.has_network:
            return values
        return values - (confounds.to(values) - self.confound_mean) @ self.effects

    def sketch_in(self, inputs: Tensor) -> Tensor:
        return inputs[:, self.n_dlvs : self.n_dlvs + self.n_sketched]

    def network(self, inputs: Tensor) -> Tensor:
        sketch = self.noise(self.sketch_in(inputs), self.noise_sd)
        start = self.start_noise(inputs[:, : self.n_dlvs], self.start_noise_sd) * self.start_share
        return start + self.linear(sketch) + self.last(self.hidden(sketch * self.visible))

    def unmixed(self, inputs: Tensor) -> Tensor:
        """Give the closed form's outputs and then the network's, as [rows, 2 dlvs]."""
        return torch.cat([inputs[:, : self.n_dlvs], self.network(inputs)], dim=1)

    def forward(self, inputs: Tensor) -> Tensor:
        if not self.has_network:
            return inputs
        return self.network(inputs) if self.training else self.unmixed(inputs) @ self.mixing


def _as_stored(directions: Tensor) -> Tensor:
    """Round a very wide view's weights before any use, so that saving them loses nothing."""
    is_very_wide = len(directions) > constants.WIDEST_IN_FULL_PRECISION
    return directions.bfloat16().float() if is_very_wide else directions


def _take_stored_shapes(encoder: nn.Module, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """Resize, before loading, the buffers that grow when the encoder is given a sketch."""
    for name in ("directions", "confound_mean", "effects"):
        if prefix + name in state:
            setattr(encoder, name, getattr(encoder, name).new_empty(state[prefix + name].shape))
