"""A plain multilayer perceptron."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Annotated

from pydantic import Field
from torch import Tensor, nn

from dlvpm_dist.models.encoders.base import Encoder, Width
from dlvpm_dist.models.noise import Dropout, GaussianNoise

Widths = Annotated[tuple[Width, ...], Field(min_length=1, max_length=64)]


def hidden_layers(n_inputs: int, hidden: Sequence[int], dropout: float) -> Iterator[nn.Module]:
    for before, after in pairwise([n_inputs, *hidden]):
        yield from (nn.Linear(before, after), nn.LayerNorm(after), nn.GELU(), Dropout(dropout))


class MlpEncoder(Encoder):
    def __init__(
        self,
        n_features: int,
        n_dlvs: int,
        *,
        dropout: float = 0.1,
        input_noise: float = 0.3,
        hidden: Widths = (256, 128),
    ) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            GaussianNoise(input_noise),
            *hidden_layers(n_features, hidden, dropout),
            nn.Linear(hidden[-1], n_dlvs, bias=False),
        )

    def forward(self, features: Tensor) -> Tensor:
        return self.layers(features)
