"""Statistics of an embedding [tiles, outputs] that several objectives need."""

import torch
from torch import Tensor

_VARIANCE_FLOOR = 1e-10
_RIDGE = 1e-6


def standardized(embedding: Tensor) -> Tensor:
    centred = embedding - embedding.mean(0)
    return centred * (centred.square().mean(0) + _VARIANCE_FLOOR).rsqrt()


def is_wide(embedding: Tensor) -> bool:
    """Whether the outputs outnumber the directions that a centred batch can span."""
    return embedding.shape[1] >= len(embedding)


def ridged_gram(columns: Tensor, count: int) -> Tensor:
    """`X'X / count`, kept invertible so that a collapsed direction scores zero and not NaN."""
    identity = torch.eye(columns.shape[1], dtype=columns.dtype, device=columns.device)
    return torch.addmm(identity, columns.T, columns, beta=_RIDGE, alpha=1 / count)


def off_diagonal_squares(a: Tensor, b: Tensor) -> Tensor:
    """The sum of squares of `A'B` off its diagonal, by `|A'B|^2 = <AA', BB'>` where it is wide."""
    squares = (a @ a.T) * (b @ b.T) if is_wide(a) else (a.T @ b).square()
    return squares.sum() - (a * b).sum(0).square().sum()


def disagreement(a: Tensor, b: Tensor) -> Tensor:
    """One minus the mean correlation of orthonormal DLVs: `1 - tr(A'B) / (tiles * rank)`."""
    return 1 - (a * b).sum() / (len(a) * min(a.shape[1], len(a) - 1))
