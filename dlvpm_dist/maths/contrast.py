"""The default loss: each sample must find its own match in the linked views (InfoNCE)."""

import math

import torch
from torch import Tensor, nn

from dlvpm_dist import constants

_FEWEST_RIVALS = 64
_EXCLUDED = -1e6
_LEAST_GAP = 0.01


def contrastive_loss(
    dlvs: Tensor, present: Tensor, first: Tensor, second: Tensor, kernel: tuple[float, float]
) -> Tensor:
    """For each edge, the cross-entropy of picking the true match, summed over both directions.

    dlvs [views, rows, dlvs] are whitened; present is [views, rows]; `first` and `second` give each
    edge's views. An edge counts by the share of rows that have both.
    `kernel` is as `constants.KERNEL`.
    """
    n_views, n_rows, n_dlvs = dlvs.shape
    # With many edges, smaller groups keep the loss from costing more than the encoders.
    most = max(_FEWEST_RIVALS, constants.RIVALS * min(n_views, len(first)) // len(first))
    groups = math.ceil(n_rows / most)
    size = math.ceil(n_rows / groups)
    padding = groups * size - n_rows
    dlvs = nn.functional.pad(dlvs, (0, 0, 0, padding))
    present = nn.functional.pad(present, (0, padding))

    seeking, sought = torch.cat([first, second]), torch.cat([second, first])
    seekers, rivals = dlvs.index_select(0, seeking), dlvs.index_select(0, sought)
    both = present[seeking] & present[sought]
    metric = _metric_root(seekers.detach() - rivals.detach(), both, *kernel)
    seekers, rivals = ((each @ metric).view(-1, size, n_dlvs) for each in (seekers, rivals))
    bias = torch.where(both.view(-1, size), rivals.square().sum(2) / -2, _EXCLUDED)
    logits = torch.baddbmm(bias[:, None], seekers, rivals.mT)
    own = torch.arange(size, device=dlvs.device).repeat(len(logits))
    losses = nn.functional.cross_entropy(logits.flatten(0, 1), own, reduction="none")
    return (losses * both.flatten()).view(2, len(first), -1).sum((0, 2)) / n_rows


def _metric_root(gaps: Tensor, both: Tensor, plain: float, stretched: float) -> Tensor:
    """Give each edge's map that stretches the directions in which true matches lie close.

    Without it the network would stretch a strong factor itself, by winding it through other DLVs.
    """
    n_dlvs, gaps = gaps.shape[2], gaps * both[..., None]
    identity = torch.eye(n_dlvs, dtype=gaps.dtype, device=gaps.device)
    spread = gaps.mT @ gaps / both.sum(1).clamp(min=1)[:, None, None] + _LEAST_GAP * identity
    stretch = min(1, stretched / n_dlvs) * torch.linalg.inv_ex(spread).inverse
    floor = plain * min(1, constants.DLVS_AT_FULL_WEIGHT / n_dlvs) ** 0.5
    return torch.linalg.cholesky_ex(stretch + floor * identity).L
