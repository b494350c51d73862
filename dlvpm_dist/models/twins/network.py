"""A backbone with the paper's dense head, trained on two distorted views of each tile."""

import pkgutil
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn

from dlvpm_dist.config.histology import TWINS_OBJECTIVES, Twins
from dlvpm_dist.errors import UserError
from dlvpm_dist.maths.products import quicken_linear_layers
from dlvpm_dist.maths.reducer import Reducer
from dlvpm_dist.models.backbone import Backbone
from dlvpm_dist.models.noise import Dropout, RowNoises, windows_for
from dlvpm_dist.models.objective import Objective

PAPER_OUTPUTS, _MOST_ORTHOGONAL = 4096, 128
# Whitening nearly as many outputs as a batch has tiles lifts the directions that hold only noise to
# the size of the others. The two views then hardly correlate, and the gradient is mostly noise.
_TILES_FOR_AN_OUTPUT = 4


class TilePairs(NamedTuple):
    """A worker's share of a global batch."""

    views: Tensor  # uint8 [2, tiles, height, width, 3]
    rows: Tensor  # [tiles]: their indices in the global batch
    size: int
    """The number of tiles in the global batch."""


def output_width(settings: Twins, batch_size: int) -> int:
    if settings.objective == "iterative" and (settings.outputs or 0) >= batch_size:
        raise UserError(
            f"{settings.outputs:,} DLVs cannot be made orthogonal one by one in a batch of "
            f"{batch_size:,} tiles. Lower twins.outputs, or use `objective: whitening`."
        )
    if settings.objective not in ("whitening", "iterative"):
        return settings.outputs or PAPER_OUTPUTS
    return settings.outputs or min(_MOST_ORTHOGONAL, batch_size // _TILES_FOR_AN_OUTPUT)


class TwinNetwork(Objective):
    may_skip_parameters = True  # A worker with no tiles leaves the backbone out.

    def __init__(
        self, backbone: Backbone, settings: Twins, outputs: int, seed: int, reducer: Reducer
    ) -> None:
        super().__init__()
        self.backbone, self.seed, self.reducer = backbone, seed, reducer
        self.loss = pkgutil.resolve_name(f"{__package__}.{TWINS_OBJECTIVES[settings.objective]}")
        generator = torch.Generator().manual_seed(seed)
        widths = pairwise([backbone.n_features, *settings.hidden, outputs])
        self.representation, *others = (_dense(*pair, generator) for pair in widths)
        self.projector = nn.Sequential(
            *(part for layer in others for part in (nn.ReLU(), Dropout(settings.dropout), layer))
        )
        quicken_linear_layers(self.projector)
        self.noises = RowNoises(self.projector, seed)

    def forward(self, batch: TilePairs, step: int) -> Tensor:
        return self.loss(*self.embeddings(batch, step).double())

    def embeddings(self, batch: TilePairs, step: int) -> Tensor:
        """Embed the global batch, as [2, tiles, outputs] on every worker."""
        indices = torch.cat([batch.rows, batch.rows + batch.size])
        self.noises.start_step(windows_for(indices, self.seed, step))
        own = self.projector(self.representation(self.backbone.in_parts(batch.views.flatten(0, 1))))
        spread = own.new_zeros(2 * batch.size, own.shape[1]).index_copy(0, indices, own)
        return self.reducer.sum(spread).unflatten(0, (2, batch.size))

    def kept_weights(self) -> dict[str, Tensor]:
        """Give the backbone and the representation layer. The others serve only in training."""
        return {k: v.cpu() for k, v in self.state_dict().items() if not k.startswith("projector.")}


def _dense(n_inputs: int, n_outputs: int, generator: torch.Generator) -> nn.Linear:
    layer = nn.utils.skip_init(nn.Linear, n_inputs, n_outputs)
    nn.init.kaiming_uniform_(layer.weight, nonlinearity="relu", generator=generator)
    nn.init.zeros_(layer.bias)
    return layer
