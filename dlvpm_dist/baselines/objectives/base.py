"""What the deep comparators share: an encoder for each view, and the global batch."""

from collections.abc import Iterator, Sequence
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from dlvpm_dist.maths.reducer import Reducer
from dlvpm_dist.models.batch import Batch
from dlvpm_dist.models.encoders.mlp import MlpEncoder
from dlvpm_dist.models.noise import RowNoises, windows_for
from dlvpm_dist.models.objective import Objective


class Comparator(Objective):
    """A subclass gives `loss`, which sees the whole batch whatever the number of workers."""

    CANDIDATES: ClassVar[Sequence[dict[str, float]]] = ({"input_noise": 0.2}, {"input_noise": 1})
    """Keyword arguments for validation to choose from."""

    def __init__(
        self,
        widths: Sequence[int],
        paths: np.ndarray,
        n_dlvs: int,
        reducer: Reducer,
        seed: int,
        input_noise: float,
    ) -> None:
        super().__init__()
        self.paths, self.n_dlvs, self.reducer, self.seed = paths, n_dlvs, reducer, seed
        self.widths = widths
        self.encoders = nn.ModuleList(
            MlpEncoder(width, n_dlvs, input_noise=input_noise) for width in self.widths
        )
        self.noises = RowNoises(self.encoders, seed)

    def forward(self, batch: Batch, step: int) -> Tensor:
        self.noises.start_step(windows_for(batch.indices, self.seed, step))
        outputs = torch.cat([self.embed(batch), batch.presence.T[..., None]], dim=2)
        rows = batch.gathered(outputs.transpose(0, 1).flatten(1), self.reducer)
        rows = rows.unflatten(1, (len(outputs), -1))
        return self.loss(rows[..., :-1].transpose(0, 1), rows[..., -1] > 0.5)

    def loss(self, outputs: Tensor, present: Tensor) -> Tensor:
        """outputs [views, rows, dlvs] and present [rows, views], of the global batch."""
        raise NotImplementedError

    def embed(self, batch: Batch) -> Tensor:
        """[views, rows, dlvs]. The rows of an absent view mean nothing."""
        return torch.stack(
            [encode(x) for encode, x in zip(self.encoders, batch.views, strict=True)]
        )

    def linked(
        self, outputs: Tensor, present: Tensor
    ) -> Iterator[tuple[Tensor, Tensor, Tensor, float]]:
        """For each edge, both views' outputs, which samples have both, and the edge's share.

        Samples are marked and not picked out, since picking would wait for a GPU.
        """
        for a, b in np.argwhere(np.triu(self.paths)).tolist():
            share = float(2 * self.paths[a, b] / self.paths.sum())
            yield outputs[a], outputs[b], present[:, a] & present[:, b], share
