"""Products of a batch's view with thin matrices, which never make a sparse view dense."""

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor, nn

from dlvpm_dist.data.blocks import with_values
from dlvpm_dist.data.sparse_view import SparseView
from dlvpm_dist.maths.products import linear

type View = Tensor | SparseView
"""[rows, features]. A sparse one stays on the host, and only its products are on the device."""


def densified(view: View, device: torch.device) -> Tensor:
    if isinstance(view, Tensor):
        return view
    return torch.from_numpy(view.toarray()).to(device, non_blocking=True)


def projected(view: View, mean: Tensor, weights: Tensor) -> Tensor:
    """Compute `(view - mean) @ weights`."""
    if isinstance(view, Tensor):
        return linear(view - mean, weights.T)
    return _sparse_product(view.deviations, weights) + _offset(view, mean) @ weights


def back_projected(view: View, mean: Tensor, scores: Tensor) -> Tensor:
    """Compute `(view - mean).T @ scores`."""
    if isinstance(view, Tensor):
        return linear(scores.T, (view - mean).T).T
    products = _sparse_product(view.deviations.T.tocsr(), scores)
    return products.addr_(_offset(view, mean), scores.sum(0))


def column_squares(view: View, mean: Tensor, weights: Tensor) -> Tensor:
    """Compute `weights @ (view - mean) ** 2`, with a weight for each row."""
    if isinstance(view, Tensor):
        return weights @ (view - mean).square_()
    cells, offset, on_host = view.deviations, _offset(view, mean), weights.cpu().numpy()
    sums = np.stack([on_host @ cells, on_host @ with_values(cells, np.square(cells.data))])
    first, second = torch.as_tensor(sums, device=mean.device)
    return second + offset * (2 * first + offset * weights.sum())


def _offset(view: SparseView, mean: Tensor) -> Tensor:
    return torch.as_tensor(view.background, device=mean.device) - mean


def _sparse_product(cells: csr_array, dense: Tensor) -> Tensor:
    """Multiply by an embedding bag, which on a CPU is twice as quick as torch's sparse product."""
    columns, starts, values = (
        torch.as_tensor(part, device=dense.device)
        for part in (cells.indices, cells.indptr, cells.data)
    )
    return nn.functional.embedding_bag(
        columns,
        dense.contiguous(),
        starts,
        mode="sum",
        per_sample_weights=values.to(dense.dtype),
        include_last_offset=True,
    )
