"""The maths' only contact with distribution: a sum across workers."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor


class Reducer:
    """The reducer of a lone process, where every sum is the identity."""

    rank = 0
    world_size = 1

    def sum(self, local: Tensor) -> Tensor:
        """The sum over workers, from which every worker goes on to compute the same loss."""
        return local

    def sum_for_rows(self, local: Tensor) -> Tensor:
        """The sum over workers, which each worker goes on to apply to its own rows."""
        return local

    def gather[T](self, local: T) -> list[T]:
        """Every worker's value, in rank order."""
        return [local]


class GroupReducer(Reducer):
    """Sums over torch's default process group, with gradients scaled for DDP's averaging."""

    def __init__(self) -> None:
        self.rank = dist.get_rank()
        self.world_size = dist.get_world_size()

    def sum(self, local: Tensor) -> Tensor:
        return _AllReduce.apply(local, True)

    def sum_for_rows(self, local: Tensor) -> Tensor:
        return _AllReduce.apply(local, False)

    def gather[T](self, local: T) -> list[T]:
        values: list[Any] = [None] * self.world_size
        dist.all_gather_object(values, local)
        return values


def _all_reduced(local: Tensor) -> Tensor:
    total = local.clone(memory_format=torch.contiguous_format)
    dist.all_reduce(total)
    return total


class _AllReduce(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, local: Tensor, same_gradient_everywhere: bool) -> Tensor:
        ctx.same_gradient_everywhere = same_gradient_everywhere
        return _all_reduced(local)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        if ctx.same_gradient_everywhere:
            return gradient * dist.get_world_size(), None
        return _all_reduced(gradient), None
