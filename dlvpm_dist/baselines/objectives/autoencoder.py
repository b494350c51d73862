"""The DLVPM paper's multimodal autoencoder (after Ngiam et al. 2011).

Its bottleneck is a linear layer on the views' concatenated 128-unit codes, which is the sum of a
linear layer on each. A view's own term is its score. Mirrored decoders rebuild every view from
the bottleneck and, for the cross-modal loss, from one view's term alone.
"""

from typing import Any

import torch
from torch import Tensor, nn

from dlvpm_dist.baselines.objectives.base import Comparator
from dlvpm_dist.models.batch import Batch
from dlvpm_dist.models.encoders.mlp import hidden_layers
from dlvpm_dist.models.noise import windows_for


class Autoencoder(Comparator):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.decoders = nn.ModuleList(
            nn.Sequential(*hidden_layers(self.n_dlvs, (128, 256), 0), nn.Linear(256, width))
            for width in self.widths
        )

    def forward(self, batch: Batch, step: int) -> Tensor:
        self.noises.start_step(windows_for(batch.indices, self.seed, step))
        views, present = batch.views, batch.presence.float()
        counts = present.sum(1, keepdim=True).clamp(min=1)
        # Each sample's views take turns at standing alone.
        alone = present * (present.cumsum(1) == (batch.indices[:, None] + step) % counts + 1)
        codes = torch.einsum(
            "krv,vrd->krd", torch.stack([present / counts, alone]), self.embed(batch)
        )
        errors = [
            (decode(codes) - values).square().mean((0, 2)) @ has
            for decode, values, has in zip(self.decoders, views, present.T, strict=True)
        ]
        error, count = self.reducer.sum(torch.stack([torch.stack(errors), present.sum(0)]))
        return (error / count.clamp(min=1)).mean()
