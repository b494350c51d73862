"""What the training loop needs from a model."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor, nn


class ParameterGroup(NamedTuple):
    parameters: Sequence[Tensor]
    l1: float = 0
    l2: float = 0
    rate_factor: float = 1
    decay: float = 0
    """Decoupled from the gradient, as in AdamW."""


class Objective(nn.Module):
    """Maps a worker's share of a batch to the loss of the whole batch."""

    may_skip_parameters = False
    """Whether the loss might not reach some parameter, which DDP must then search for."""

    def forward(self, batch: Any, step: int) -> Tensor:
        raise NotImplementedError

    def parameter_groups(self) -> list[ParameterGroup]:
        return [ParameterGroup(list(self.parameters()))]
