"""What the deep comparators share: an encoder for each view, and the global batch."""

from collections.abc import Iterator, Sequence
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from dlvpm_dist.baselines.problem import ConfoundEffects
from dlvpm_dist.maths.reducer import Reducer
from dlvpm_dist.models.batch import Batch
from dlvpm_dist.models.encoders.mlp import MlpEncoder
from dlvpm_dist.models.noise import RowNoises, windows_for
from dlvpm_dist.models.objective import Objective
from dlvpm_dist.models.view_products import densified


class Comparator(Objective):
    """A subclass gives `loss`, which sees the whole batch whatever the number of workers."""

    CANDIDATES: ClassVar[Sequence[dict[str, float]]] = ({"input_noise": 0.5}, {"input_noise": 2})
    """Keyword arguments for validation to choose from."""

    def __init__(
        self,
        effects: ConfoundEffects,
        paths: np.ndarray,
        n_dlvs: int,
        reducer: Reducer,
        seed: int,
        input_noise: float,
    ) -> None:
        super().__init__()
        self.paths, self.n_dlvs, self.reducer, self.seed = paths, n_dlvs, reducer, seed
        self.widths = [slopes.shape[1] for slopes in effects.slopes]
        self.slopes: Tensor
        self.register_buffer("slopes", torch.from_numpy(np.hstack(effects.slopes)))
        self.encoders = nn.ModuleList(
            MlpEncoder(width, n_dlvs, input_noise=input_noise) for width in self.widths
        )
        self.noises = RowNoises(self.encoders, seed)

    def forward(self, batch: Batch, step: int) -> Tensor:
        self.noises.start_step(windows_for(batch.indices, self.seed, step))
        outputs = torch.cat([self.embed(self.cleared(batch)), batch.presence.T[..., None]], dim=2)
        rows = batch.gathered(outputs.transpose(0, 1).flatten(1), self.reducer)
        rows = rows.unflatten(1, (len(outputs), -1))
        return self.loss(rows[..., :-1].transpose(0, 1), rows[..., -1] > 0.5)

    def loss(self, outputs: Tensor, present: Tensor) -> Tensor:
        """outputs [views, rows, dlvs] and present [rows, views], of the global batch."""
        raise NotImplementedError

    def cleared(self, batch: Batch) -> list[Tensor]:
        """Each view's features, less the confounds' effect on them."""
        design = nn.functional.pad(batch.confounds, (1, 0), value=1)
        each = zip(batch.views, self.slopes.split(self.widths, dim=1), strict=True)
        return [
            densified(values, design.device).addmm(design, slopes, alpha=-1)
            for values, slopes in each
        ]

    def embed(self, views: Sequence[Tensor]) -> Tensor:
        """[views, rows, dlvs]. The rows of an absent view mean nothing."""
        return torch.stack([encode(x) for encode, x in zip(self.encoders, views, strict=True)])

    def linked(
        self, outputs: Tensor, present: Tensor
    ) -> Iterator[tuple[Tensor, Tensor, Tensor, float]]:
        """For each edge, both views' outputs, which samples have both, and the edge's share.

        Samples are marked and not picked out, since picking would wait for a GPU.
        """
        for a, b in np.argwhere(np.triu(self.paths)).tolist():
            share = float(2 * self.paths[a, b] / self.paths.sum())
            yield outputs[a], outputs[b], present[:, a] & present[:, b], share
