"""Outcomes that draw the DLVs towards them in training. They are never inputs.

Each outcome adds to every view's objective the root of its summed squared correlations with the
view's DLVs: for a number, its multiple correlation.
"""

from typing import NamedTuple

import torch
from torch import Tensor


class Guides(NamedTuple):
    values: Tensor
    """[training samples, columns]. Each outcome's columns are white, with 0 where it is unknown."""
    outcomes: Tensor
    """[columns]: the number of the outcome that each belongs to."""
    weights: Tensor
    """[columns]: that outcome's weight, as a multiple of all of a view's edges together."""

    def to(self, device: torch.device) -> Guides:
        return Guides(*(part.to(device) for part in self))

    def gradient(self, products: Tensor) -> Tensor:
        """Differentiate the objective by the guides' products with DLVs [..., columns, dlvs]."""
        is_same = (self.outcomes[:, None] == self.outcomes).to(products)
        squares = is_same @ products.square().sum(-1, keepdim=True)
        return self.weights[:, None] * products * squares.clamp(min=1e-30).rsqrt()
