"""Barlow Twins (Zbontar et al., 2021): draw the views' cross-correlation towards the identity."""

from torch import Tensor

from dlvpm_dist.models.twins.columns import off_diagonal_squares, standardized

_REDUNDANCY = 0.005


def barlow_loss(a: Tensor, b: Tensor) -> Tensor:
    a, b = standardized(a), standardized(b)
    invariance = (1 - (a * b).mean(0)).square().sum()
    return invariance + _REDUNDANCY * off_diagonal_squares(a, b) / len(a) ** 2
