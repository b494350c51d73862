"""A user's module that was built for the columns as they were given."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


class OriginalColumns(nn.Module):
    """Puts each feature back in its original column, with 0 for those dropped. Preprocessing sorts
    features and drops constant ones, which would scramble an image."""

    indices: Tensor

    def __init__(self, module: nn.Module, kept: Sequence[str], given: Sequence[str]) -> None:
        super().__init__()
        self.module, self.width = module, len(given)
        position = {name: i for i, name in enumerate(given)}
        self.register_buffer("indices", torch.tensor([position[n] for n in kept]), persistent=False)

    def forward(self, features: Tensor) -> Tensor:
        zeros = features.new_zeros(len(features), self.width)
        return self.module(zeros.index_copy(1, self.indices, features))
