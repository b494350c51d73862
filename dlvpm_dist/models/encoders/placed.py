"""A user's module that was built for the columns as they were given."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


class PlacedInputs(nn.Module):
    """Preprocessing sorts the features and drops constant ones, which would scramble an image and
    change the width. This puts each back in its place, with 0 for those dropped."""

    places: Tensor

    def __init__(self, module: nn.Module, kept: Sequence[str], given: Sequence[str]) -> None:
        super().__init__()
        self.module, self.width = module, len(given)
        place = {name: i for i, name in enumerate(given)}
        self.register_buffer("places", torch.tensor([place[n] for n in kept]), persistent=False)

    def forward(self, features: Tensor) -> Tensor:
        zeros = features.new_zeros(len(features), self.width)
        return self.module(zeros.index_copy(1, self.places, features))
