"""Batch normalisation over the global batch, for users' encoders and heads that contain it."""

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from dlvpm_dist.maths.reducer import Reducer


class GlobalBatchNorm(_BatchNorm):
    """BatchNorm across workers. Unlike `nn.SyncBatchNorm`, it takes CPUs and empty batches."""

    def __init__(self, local: _BatchNorm, reducer: Reducer) -> None:
        super().__init__(
            local.num_features, local.eps, local.momentum, local.affine, local.track_running_stats
        )
        self._parameters, self._buffers = local._parameters, local._buffers
        self.reducer = reducer

    def _check_input_dim(self, input: Tensor) -> None:
        pass

    def forward(self, input: Tensor) -> Tensor:
        if not self.training or (self.reducer.world_size == 1 and len(input) > 1):
            return super().forward(input)
        values = input.transpose(0, 1).flatten(1).double()  # [channels, rows * pixels]
        count = values.new_full((self.num_features,), values.shape[1])
        local = torch.stack([count, values.sum(1), values.square().sum(1)])
        count, total, squares = self.reducer.sum_for_rows(local)
        count = count.detach()
        mean = total / count.clamp(min=1)
        variance = (squares / count.clamp(min=1) - mean.square()).clamp(min=0)
        self._track(count[0], mean, variance)
        scale = (variance + self.eps).rsqrt() * (self.weight if self.affine else 1)
        shift = (self.bias if self.affine else 0) - mean * scale
        shape = (-1, *[1] * (input.dim() - 2))
        return torch.addcmul(shift.to(input).view(shape), input, scale.to(input).view(shape))

    @torch.no_grad()
    def _track(self, count: Tensor, mean: Tensor, variance: Tensor) -> None:
        if self.running_mean is None or self.running_var is None:
            return
        assert self.num_batches_tracked is not None
        self.num_batches_tracked += count > 1
        rate = self.momentum or 1 / self.num_batches_tracked.clamp(min=1)
        share = ((count > 1) * torch.as_tensor(rate, dtype=count.dtype)).to(self.running_mean)
        unbiased = variance * count / (count - 1).clamp(min=1)
        self.running_mean.lerp_(mean.to(self.running_mean), share)
        self.running_var.lerp_(unbiased.to(self.running_var), share)


def synchronise_batch_norm(network: nn.Module, reducer: Reducer) -> None:
    for parent in list(network.modules()):
        for name, child in parent.named_children():
            if type(child) in (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm):
                assert isinstance(child, _BatchNorm)
                setattr(parent, name, GlobalBatchNorm(child, reducer))
