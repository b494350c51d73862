"""The singular value decomposition of a small cohort's view, which may be very wide."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dlvpm_dist.maths.products import linear
from dlvpm_dist.maths.regression import ConfoundRegression

_CELLS_AT_ONCE = 2**21
_BANDS = 4


class Components(NamedTuple):
    axes: np.ndarray  # [features, components], orthonormal
    sds: np.ndarray  # [components], falling


class Residuals:
    """Some rows of a view, centred and cleared of the confounds, and never copied whole."""

    def __init__(self, values: np.ndarray, rows: np.ndarray, confounds: np.ndarray) -> None:
        """`rows` marks those to use."""
        self.values, self.rows = torch.from_numpy(values), torch.from_numpy(np.flatnonzero(rows))
        self.nuisance = torch.from_numpy(ConfoundRegression(confounds[rows]).basis)
        self.is_wide = values.shape[1] >= len(self.rows)
        self.mean = torch.cat([block.mean(0) for _, block in self._raw_blocks()])

    def blocks(self) -> Iterator[tuple[slice, Tensor]]:
        """Yield some columns at a time. A tall view's come in float64, to show its exact rank."""
        basis = self.nuisance.float() if self.is_wide else self.nuisance
        for columns, raw in self._raw_blocks():
            block = (raw - self.mean[columns]).to(basis.dtype)
            if basis.shape[1] > 1:
                block -= linear(basis, linear(basis.T, block.T).T)
            yield columns, block

    def products(self, targets: Tensor) -> Tensor:
        """Multiply each feature by columns [rows, any], which are clear of the confounds."""
        result, turned = torch.empty(len(self.mean), targets.shape[1]), targets.T.float()
        for columns, raw in self._raw_blocks():
            result[columns] = linear(turned, (raw - self.mean[columns]).T).T
        return result

    def correlations(self, unit_targets: Tensor) -> Tensor:
        parts = (
            linear(unit_targets.T.to(block), block.T) / block.square_().sum(0).sqrt().clamp(1e-20)
            for _, block in self.blocks()
        )
        return torch.cat([*parts], dim=1).T.float()

    def _raw_blocks(self) -> Iterator[tuple[slice, Tensor]]:
        n_rows, width = self.values.shape
        step = math.ceil(_CELLS_AT_ONCE / n_rows) if self.is_wide else width
        for start in range(0, width, step):
            block = self.values[:, (columns := slice(start, start + step))].float()
            yield columns, block if len(self.rows) == n_rows else block.index_select(0, self.rows)


class Spectrum:
    """A view's left singular vectors, with which every ridge fit is a small product."""

    def __init__(self, residuals: Residuals, scale: Tensor | None = None) -> None:
        """Decompose the residuals, each feature times its `scale`."""
        self.residuals, wide = residuals, residuals.is_wide
        self.scale = torch.ones_like(residuals.mean) if scale is None else scale
        blocks = (block.mul_(self.scale[columns]) for columns, block in residuals.blocks())
        if wide:
            gram = _lower_gram(blocks, len(residuals.rows)).float()
        else:
            gram = (whole := next(blocks)).T @ whole
        squares, vectors = torch.linalg.eigh(gram)
        # Below this, a direction is rounding error in the float32 data or product.
        kept = squares > squares[-1] * (1e-6 if wide else 1e-11) + 1e-20
        self.squares, vectors = squares[kept].flip(0).double(), vectors[:, kept].flip(1)
        self.to_left = None if wide else vectors * self.squares.rsqrt()
        left = vectors if self.to_left is None else whole @ self.to_left
        self.left = left.float().contiguous()
        self.left_squared = self.left.square()
        self.unit = float(self.squares.sum()) / len(left)

    def coordinates(self, columns: Tensor) -> Tensor:
        return thin_product(self.left.T, columns)

    def kept_share(self, penalty: float | Tensor) -> Tensor:
        """Say how much of each direction survives the ridge, as [rank, penalties]."""
        squares = self.squares[:, None]
        return squares / (squares + penalty * self.unit)

    def weights_for(self, coordinates: Tensor) -> Tensor:
        """Give the unscaled features' weights whose scores are `left @ coordinates`."""
        if self.to_left is not None:
            return (self.to_left @ coordinates * self.scale[:, None]).float()
        dual = thin_product(self.left, coordinates / self.squares[:, None])
        return self.residuals.products(dual).mul_(self.scale[:, None].square())

    def components(self, most: int) -> Components:
        """Give the leading principal components, each with its largest score positive."""
        lengths, leading = self.squares[:most].sqrt(), self.left[:, :most]
        signs = leading.gather(0, leading.abs().argmax(0, keepdim=True)).sign()
        axes = self.weights_for(torch.eye(len(self.squares), len(lengths)) * lengths * signs)
        return Components(axes.numpy(), (lengths / len(leading) ** 0.5).numpy())


def _lower_gram(blocks: Iterator[Tensor], n_rows: int) -> Tensor:
    """Sum the products of rows. `eigh` reads the lower triangle, so most of the rest is skipped."""
    gram, step = torch.zeros(n_rows, n_rows, dtype=torch.float64), math.ceil(n_rows / _BANDS)
    for block in blocks:
        for start in range(0, n_rows, step):
            band = slice(start, start + step)
            gram[start:, band] += linear(block[start:], block[band])
    return gram


def thin_product(matrix: Tensor, columns: Tensor) -> Tensor:
    """`matrix @ columns`, for a large float32 matrix. Turned round, it is several times quicker."""
    return linear(columns.T.float(), matrix).T.double()
