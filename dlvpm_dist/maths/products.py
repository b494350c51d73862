"""Large float32 matrix products on a CPU, through oneDNN.

torch sends them to MKL, which is the quicker on Intel's processors but runs at half the speed on
AMD's.
"""

from typing import Any

import torch
from torch import Tensor, nn

# Below this many multiplications, the call costs more than it saves.
_WORTHWHILE = 2**22
# MKL takes as long for fewer outputs as for this many.
_THIN = 16
_MKL_IS_SLOW = (
    torch.backends.mkldnn.is_available() and "AMD" in torch.cpu.get_capabilities()["cpu_name"]
)


def _suits_onednn(rows: Tensor, weight: Tensor) -> bool:
    return (
        _MKL_IS_SLOW
        and rows.is_cpu
        and rows.dim() == 2
        and rows.dtype == weight.dtype == torch.float32
        and rows.numel() * max(len(weight), _THIN) >= _WORTHWHILE
        and not torch.is_autocast_enabled("cpu")
    )


def _product(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    dense = weight if weight.T.is_contiguous() else weight.contiguous()
    return torch.ops.mkldnn._linear_pointwise(rows.contiguous(), dense, bias, "none", [], "")


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(rows, weight)
        return _product(rows, weight, bias)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        rows, weight = ctx.saved_tensors
        of_rows, of_weight, of_bias = ctx.needs_input_grad
        return (
            _product(gradient, weight.T) if of_rows else None,
            _product(gradient.T, rows.T) if of_weight else None,
            gradient.sum(0) if of_bias else None,
        )


def linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`rows @ weight.T + bias`."""
    if _suits_onednn(rows, weight):
        return _Linear.apply(rows, weight, bias)
    return nn.functional.linear(rows, weight, bias)


class QuickLinear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


def quicken_linear_layers(network: nn.Module) -> None:
    for layer in network.modules():
        if type(layer) is nn.Linear:
            layer.__class__ = QuickLinear
