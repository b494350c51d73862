"""A user's own module, followed by the linear layer that gives the DLVs."""

import copy
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from dlvpm_dist.config.model import import_own
from dlvpm_dist.errors import UserError
from dlvpm_dist.models.encoders.base import Encoder
from dlvpm_dist.models.noise import Dropout, GaussianNoise


class CustomEncoder(Encoder):
    def __init__(
        self,
        n_features: int,
        n_dlvs: int,
        module: nn.Module,
        *,
        dropout: float = 0,
        input_noise: float = 0,
    ) -> None:
        super().__init__()
        self.noise = GaussianNoise(input_noise)
        self.module = copy.deepcopy(module).cpu().float()
        width = _output_width(self.module, n_features)
        if width < n_dlvs:
            raise UserError(f"its encoder has {width} outputs, too few for {n_dlvs} DLVs.")
        self.dropout = Dropout(dropout)
        self.projection = nn.Linear(width, n_dlvs, bias=False)

    def forward(self, features: Tensor) -> Tensor:
        encode = self.module if len(features) else self._of_no_rows
        return self.projection(self.dropout(encode(self.noise(features))))

    def _of_no_rows(self, features: Tensor) -> Tensor:
        """Let a worker with no rows join in, though many modules cannot reshape an empty batch."""
        if self.training and any(hasattr(layer, "reducer") for layer in self.module.modules()):
            return self.module(features)
        return self.module(features.new_zeros(2, features.shape[1]))[:0]


def import_module_factory(path: str, n_features: int, options: Mapping[str, Any]) -> nn.Module:
    """Call `package.module:factory` as `factory(n_features, **options)`."""
    factory = import_own(path)
    try:
        module = factory(n_features, **options)
    except TypeError as error:
        raise UserError(f"{path} must take (n_features, **encoder_options): {error}") from error
    if not isinstance(module, nn.Module):
        raise UserError(f"{path} returned a {type(module).__name__}, not a torch.nn.Module.")
    return module


@torch.no_grad()
def _output_width(module: nn.Module, n_features: int) -> int:
    try:
        outputs = module.eval()(torch.zeros(2, n_features))
    except RuntimeError as error:
        raise UserError(f"its encoder fails on {n_features:,} features: {error}") from error
    if not isinstance(outputs, Tensor) or outputs.dim() != 2:
        raise UserError("its encoder must return one tensor of [rows, outputs].")
    return outputs.shape[1]
