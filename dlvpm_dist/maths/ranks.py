"""How many DLVs each view can have. One of low rank has zeros for the others."""

import numpy as np
import torch
from torch import Tensor


class RankError(ValueError):
    def __init__(self, view: int, rank: int) -> None:
        super().__init__(f"view {view} has rank {rank}")
        self.view, self.rank = view, rank


def dlv_limits(ranks: list[int], paths: np.ndarray, n_dlvs: int) -> list[int]:
    """Limit each view by its own rank and its best neighbour's. Some edge must carry every DLV."""
    limits = np.minimum(ranks, ((paths > 0) * ranks).max(1)).clip(max=n_dlvs)
    if not min(ranks):
        raise RankError(ranks.index(0), 0)
    if (most := int(limits.max())) < n_dlvs:
        raise RankError(ranks.index(most), most)
    return list(limits.tolist())


def strongest(strengths: Tensor, count: int) -> Tensor:
    """Mark the `count` largest along the last axis."""
    return strengths.argsort(descending=True, stable=True).argsort() < count


def strongest_independent(covariance: Tensor, strengths: Tensor, count: int) -> Tensor:
    """Mark up to `count` columns, strongest first, and pass over any that repeats those taken."""
    left, kept = covariance.clone(), torch.zeros_like(strengths, dtype=torch.bool)
    for column in strengths.argsort(descending=True, stable=True).tolist():
        if kept.sum() < count and left[column, column] > 1e-6 * covariance[column, column]:
            kept[column] = True
            left -= left[column].outer(left[column]) / left[column, column]
    return kept
