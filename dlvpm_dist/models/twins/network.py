"""A backbone with the paper's dense head, trained on two distorted views of each tile."""

import pkgutil
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from dlvpm_dist.config.histology import TWINS_OBJECTIVES, Twins
from dlvpm_dist.errors import UserError
from dlvpm_dist.maths.products import quicken_linear_layers
from dlvpm_dist.maths.reducer import Reducer
from dlvpm_dist.models.backbone import Backbone
from dlvpm_dist.models.noise import Dropout, RowNoises, windows_for
from dlvpm_dist.models.objective import Objective

_PAPER_OUTPUTS, _PAPER_ITERATIVE_OUTPUTS = 4096, 128
# In images of 224 pixels. EfficientNet-B0's activations take about 90 MB for each, in float32.
_IMAGES_AT_ONCE = {"cpu": 4, "cuda": 128}


class TilePairs(NamedTuple):
    """A worker's share of a global batch."""

    views: Tensor  # uint8 [2, tiles, height, width, 3]
    rows: Tensor  # [tiles]: their indices in the global batch
    size: int
    """The number of tiles in the global batch."""


def output_width(settings: Twins, smallest_batch: int) -> int:
    if settings.objective != "iterative":
        return settings.outputs or _PAPER_OUTPUTS
    if settings.outputs and settings.outputs >= smallest_batch:
        raise UserError(
            f"{settings.outputs:,} DLVs cannot be made orthogonal one by one in a batch of "
            f"{smallest_batch:,} tiles. Lower twins.outputs, or use `objective: whitening`."
        )
    return settings.outputs or min(_PAPER_ITERATIVE_OUTPUTS, smallest_batch // 2)


class TwinNetwork(Objective):
    may_skip_parameters = True  # A worker with no tiles leaves the backbone out.
    half_precision = False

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
        own = self.projector(self.representation(self._features(batch.views.flatten(0, 1))))
        spread = own.new_zeros(2 * batch.size, own.shape[1]).index_copy(0, indices, own)
        return self.reducer.sum(spread).unflatten(0, (2, batch.size))

    def _features(self, images: Tensor) -> Tensor:
        """Run the backbone in checkpointed parts, so that memory does not grow with the batch.
        BatchNorm is frozen, so the result is the same."""
        if not len(images):
            return self.representation.weight.new_zeros(0, self.backbone.n_features)
        height, width = self.backbone.input_size or images.shape[1:3]
        at_once = max(1, _IMAGES_AT_ONCE[images.device.type] * 224**2 // (height * width))
        half = self.half_precision and images.is_cuda and torch.cuda.is_bf16_supported(False)
        with torch.autocast(images.device.type, torch.bfloat16, enabled=half):
            *earlier, last = images.split(at_once)
            parts = [checkpoint(self.backbone, part, use_reentrant=False) for part in earlier]
            return torch.cat([*parts, self.backbone(last)]).float()


def _dense(n_inputs: int, n_outputs: int, generator: torch.Generator) -> nn.Linear:
    layer = nn.utils.skip_init(nn.Linear, n_inputs, n_outputs)
    nn.init.kaiming_uniform_(layer.weight, nonlinearity="relu", generator=generator)
    nn.init.zeros_(layer.bias)
    return layer
