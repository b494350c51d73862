"""Sums of products: all that the loss and the orthogonalisation need from a batch."""

from typing import NamedTuple

import torch
from torch import Tensor, nn


class Moments(NamedTuple):
    count: Tensor  # type: ignore[assignment]  # [...]
    mean: Tensor  # [..., columns]
    covariance: Tensor  # [..., columns, columns], with the count as divisor


def with_intercept(*columns: Tensor) -> Tensor:
    """Join tensors of [..., rows, columns] behind a column of ones, in float64."""
    ones = columns[0].new_ones((*columns[0].shape[:-1], 1), dtype=torch.float64)
    return torch.cat([ones, *(part.double() for part in columns)], dim=-1)


def centred(gram: Tensor) -> Moments:
    """Turn the sums `[1, A]' [1, B]` into the count, B's mean and A's covariance with B."""
    count = gram[..., 0, 0].detach()
    per_row = gram / count.clamp(min=1)[..., None, None]
    covariance = torch.addcmul(
        per_row[..., 1:, 1:], per_row[..., 1:, :1], per_row[..., :1, 1:], value=-1
    )
    return Moments(count, per_row[..., 0, 1:], covariance)


class RunningMoments(nn.Module):
    """The paper's momentum buffers: a moving mean and covariance for each of several blocks."""

    mean: Tensor
    covariance: Tensor
    count: Tensor

    def __init__(self, blocks: int, columns: int, momentum: float) -> None:
        super().__init__()
        self.momentum = momentum
        zeros = torch.zeros(blocks, columns, columns, dtype=torch.float64)
        self.register_buffer("covariance", zeros)
        self.register_buffer("mean", zeros[:, 0].clone())
        self.register_buffer("count", zeros[:, 0, 0].clone())

    @torch.no_grad()
    def update(self, batch: Moments) -> None:
        # Weighing by rows keeps a batch with few or none from wiping out what is known.
        self.count.mul_(self.momentum).add_(batch.count)
        share = (batch.count / self.count.clamp(min=1))[:, None]
        self.mean.lerp_(batch.mean, share)
        self.covariance.lerp_(batch.covariance, share[..., None])

    @torch.no_grad()
    def replace(self, exact: Moments) -> None:
        self.count.copy_(exact.count)
        self.mean.copy_(exact.mean)
        self.covariance.copy_(exact.covariance)

    def top_up(self, batch: Moments, rows_needed: float) -> Tensor:
        """The batch's covariance, with the running one standing in for any rows that it lacks."""
        shortfall = (1 - batch.count / rows_needed).clamp(min=0) * (self.count > 0)
        return batch.covariance.lerp(self.covariance.clone(), shortfall[:, None, None])
