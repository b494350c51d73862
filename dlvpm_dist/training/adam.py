"""Adam with L1 and L2 penalties, on torch's fused kernel.

`torch.optim.Adam` imports the compiler stack on first use, which takes longer than a small fit.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.optim.adam import adam

from dlvpm_dist.models.objective import ParameterGroup


class Adam:
    def __init__(self, groups: Sequence[ParameterGroup]) -> None:
        self.groups = groups
        self.moments = {
            p: (torch.zeros_like(p), torch.zeros_like(p), torch.zeros((), device=p.device))
            for group in groups
            for p in group.parameters
            if p.requires_grad
        }

    def state(self) -> dict[str, Tensor]:
        """The live tensors: copy into them to restore."""
        return {
            f"{i}.{name}": tensor
            for i, moments in enumerate(self.moments.values())
            for name, tensor in zip(("mean", "square", "step"), moments, strict=True)
        }

    @torch.no_grad()
    def step(self, learning_rate: float) -> None:
        """Apply the gradients and clear them. Penalties join here, once, after any averaging."""
        for parameters, l1, l2, rate_factor, decay in self.groups:
            used = [(p, p.grad, *self.moments[p]) for p in parameters if p.grad is not None]
            if not used:
                continue
            weights, gradients, means, squares, steps = map(list, zip(*used, strict=True))
            if l1:
                for weight, gradient in zip(weights, gradients, strict=True):
                    _add_signs(gradient, weight, l1)
            for weight in weights if decay else ():
                weight.mul_(1 - min(1, learning_rate * rate_factor * decay))
            adam(
                weights, gradients, means, squares, [], steps,
                fused=True, amsgrad=False, maximize=False,
                lr=learning_rate * rate_factor, weight_decay=2 * l2,
                beta1=0.9, beta2=0.999, eps=1e-8,
            )  # fmt: skip
            for weight in weights:
                weight.grad = None


def _add_signs(gradient: Tensor, weight: Tensor, size: float) -> None:
    # On a CPU, slices keep the temporary in cache.
    rows = len(weight) if weight.is_cuda else max(1, 2**17 // weight[0].numel())
    for part, of_weight in zip(gradient.split(rows), weight.split(rows), strict=True):
        part.add_(of_weight.sign(), alpha=size)
