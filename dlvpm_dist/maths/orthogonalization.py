"""Matrices W that give `Y @ W` the identity as its covariance, from Y's covariance alone.

A column of Y that does not vary gives zeros.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

_RIDGE = 1e-12


def gram_schmidt(covariance: Tensor) -> Tensor:
    """Orthogonalise as the paper's deflation does, by `L^-T` for the Cholesky factor `L`.

    It is upper triangular, so DLV n does not depend on later DLVs.
    """
    lower = torch.linalg.cholesky_ex(_ridged(covariance)).L
    identity = torch.eye(lower.shape[-1], dtype=lower.dtype, device=lower.device)
    return torch.linalg.solve_triangular(lower.mT, identity, upper=True) * _varies(covariance)


def zca(covariance: Tensor) -> Tensor:
    """Whiten by the symmetric inverse square root, which moves each column least."""
    return _InverseRoot.apply(_ridged(covariance)) * _varies(covariance)


def orthogonalizer(method: str, whitening: str = "zca") -> Callable[[Tensor], Tensor]:
    return zca if (method, whitening) == ("whitening", "zca") else gram_schmidt


def _ridged(covariance: Tensor) -> Tensor:
    variances = covariance.detach().diagonal(dim1=-2, dim2=-1)
    return covariance + torch.diag_embed(variances * _RIDGE + (variances <= 0))


def _varies(covariance: Tensor) -> Tensor:
    return ~(covariance.diagonal(dim1=-2, dim2=-1)[..., None, :] <= 0)


class _InverseRoot(torch.autograd.Function):
    """`S^-1/2` with a stable gradient: that of `eigh` divides by gaps that vanish as Y whitens."""

    @staticmethod
    def forward(ctx: Any, covariance: Tensor) -> Tensor:
        # A diverged run must reach the loop's check as NaN, and eigh would raise instead.
        values, vectors = torch.linalg.eigh(covariance.nan_to_num(0, 0, 0))
        roots = values.clamp(min=_RIDGE * values[..., -1:]).sqrt()
        ctx.save_for_backward(roots, vectors)
        return vectors / roots[..., None, :] @ vectors.mT

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        roots, vectors = ctx.saved_tensors
        row, column = roots[..., :, None], roots[..., None, :]
        rotated = vectors.mT @ gradient @ vectors
        return vectors @ (rotated / -(row * column * (row + column))) @ vectors.mT
