"""Dropout and input noise that depend on (seed, step, sample), and so not on the worker.

A row's noise is a window of one long seeded vector. Copying it is also several times quicker
than drawing fresh numbers.
"""

import hashlib

import numpy as np
import torch
from torch import Tensor, nn

from dlvpm_dist import streams

_WINDOWS = 2**18 - 5  # prime, so that distinct samples get distinct windows


def windows_for(index: Tensor, seed: int, step: int) -> Tensor:
    """Where each sample's window begins at this step."""
    digest = hashlib.blake2s(f"{seed} {step}".encode(), digest_size=8).digest()
    shift, factor = divmod(int.from_bytes(digest), _WINDOWS - 1)
    return (index * (factor + 1) + shift % _WINDOWS) % _WINDOWS


class RowNoise(nn.Module):
    """Noise that follows the sample. `RowNoises` gives it a seed, and each step's windows."""

    def __init__(self, amount: float) -> None:
        super().__init__()
        self.amount = amount
        self.seed = 0
        self.windows: Tensor | None = None
        self._vector = torch.empty(0)
        self._uses = 0

    def extra_repr(self) -> str:
        return f"{self.amount}"

    def start_step(self, windows: Tensor) -> None:
        self.windows, self._uses = windows, 0

    def _noise_like(self, values: Tensor) -> Tensor | None:
        if not (self.training and self.amount and values.numel()):
            return None
        if self.windows is None or len(self.windows) != len(values):
            # Rows are not samples here, as in a user's sequence-first layer.
            return self._draw(values.numel(), None).to(values).view(values.shape)
        width = values[0].numel()
        stale = (self._vector.device, self._vector.dtype) != (values.device, values.dtype)
        if stale or len(self._vector) < _WINDOWS + width:
            generator = torch.Generator().manual_seed(self.seed)
            self._vector = self._draw(_WINDOWS + width, generator).to(values)
        # A layer that is called twice in a step must not repeat itself.
        windows = (self.windows + self._uses * 7919) % _WINDOWS if self._uses else self.windows
        self._uses += 1
        return self._vector.unfold(0, width, 1).index_select(0, windows).view(values.shape)

    def _draw(self, size: int, generator: torch.Generator | None) -> Tensor:
        raise NotImplementedError


class GaussianNoise(RowNoise):
    def _draw(self, size: int, generator: torch.Generator | None) -> Tensor:
        return torch.randn(size, generator=generator) * self.amount

    def forward(self, values: Tensor, scale: Tensor | None = None) -> Tensor:
        if (noise := self._noise_like(values)) is None:
            return values
        return values + noise if scale is None else values.addcmul(noise, scale)


class Dropout(RowNoise):
    def _draw(self, size: int, generator: torch.Generator | None) -> Tensor:
        return (torch.rand(size, generator=generator) >= self.amount) / (1 - self.amount)

    def forward(self, values: Tensor) -> Tensor:
        noise = self._noise_like(values)
        return values if noise is None else values * noise


class RowNoises:
    """The noise layers of one network, whose `nn.Dropout` layers it replaces."""

    def __init__(self, network: nn.Module, seed: int, network_number: int = 0) -> None:
        for parent in list(network.modules()):
            for name, child in parent.named_children():
                if type(child) is nn.Dropout and child.p < 1:
                    setattr(parent, name, Dropout(child.p))
        self.layers = [m for m in network.modules() if isinstance(m, RowNoise) and m.amount]
        random = np.random.default_rng([seed, streams.NOISE, network_number])
        seeds = random.integers(2**32, size=len(self.layers))
        for layer, layer_seed in zip(self.layers, seeds.tolist(), strict=True):
            layer.seed = layer_seed

    def start_step(self, windows: Tensor) -> None:
        for layer in self.layers:
            layer.start_step(windows)
