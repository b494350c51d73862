"""The default loss: each sample must find its own match in the linked views (InfoNCE)."""

import math

import torch
from torch import Tensor, nn

from dlvpm_dist import constants

_FEWEST_RIVALS = 64
_EXCLUDED = -1e4


def contrastive_loss(dlvs: Tensor, present: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """For each edge, the cross-entropy of picking the true match, summed over both directions.

    dlvs [views, rows, dlvs] are whitened; present is [views, rows]; `first` and `second` give each
    edge's views. An edge counts by the share of rows that have both.
    """
    n_views, n_rows, n_dlvs = dlvs.shape
    # With many edges, smaller groups keep the loss from costing more than the encoders.
    most = max(_FEWEST_RIVALS, constants.RIVALS * min(n_views, len(first)) // len(first))
    groups = math.ceil(n_rows / most)
    size = math.ceil(n_rows / groups)
    padding = groups * size - n_rows
    sharpness = constants.SHARPNESS * min(1, constants.DLVS_AT_FULL_SHARPNESS / n_dlvs) ** 0.5
    dlvs = nn.functional.pad(dlvs * sharpness**0.5, (0, 0, 0, padding))
    present = nn.functional.pad(present, (0, padding))

    seeking, sought = torch.cat([first, second]), torch.cat([second, first])
    seekers, rivals = (dlvs.index_select(0, v).view(-1, size, n_dlvs) for v in (seeking, sought))
    both = (present[seeking] & present[sought]).view(-1, size)
    bias = torch.where(both, rivals.square().sum(2) / -2, _EXCLUDED)
    logits = torch.baddbmm(bias[:, None], seekers, rivals.mT)
    own = torch.arange(size, device=dlvs.device).repeat(len(logits))
    losses = nn.functional.cross_entropy(logits.flatten(0, 1), own, reduction="none")
    return (losses * both.flatten()).view(2, len(first), -1).sum((0, 2)) / n_rows
