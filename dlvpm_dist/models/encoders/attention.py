"""The omics encoder of Ing et al. (2025): embedding, self-attention and a residual connection."""

import math
from typing import Annotated

from pydantic import Field
from torch import Tensor, nn

from dlvpm_dist.models.encoders.base import Encoder
from dlvpm_dist.models.noise import Dropout, GaussianNoise


class AttentionEncoder(Encoder):
    """Embeds p features in about sqrt(p) units. Attention over one token would be an affine
    map, so the embedding is cut into several."""

    def __init__(
        self,
        n_features: int,
        n_dlvs: int,
        *,
        dropout: float = 0.5,
        input_noise: float = 0,
        tokens: Annotated[int, Field(ge=1, le=256)] = 4,
    ) -> None:
        super().__init__()
        self.tokens = tokens
        token_width = max(2, math.ceil(max(math.sqrt(n_features), 2 * n_dlvs) / tokens))
        self.noise = GaussianNoise(input_noise)
        self.embedding = nn.Linear(n_features, tokens * token_width)
        self.query_key_value = nn.Linear(token_width, 3 * token_width)
        self.dropout = Dropout(dropout)
        self.projection = nn.Linear(tokens * token_width, n_dlvs, bias=False)

    def forward(self, features: Tensor) -> Tensor:
        tokens = self.embedding(self.noise(features)).unflatten(1, (self.tokens, -1))
        query, key, value = self.query_key_value(tokens).chunk(3, dim=2)
        attention = (query @ key.mT * key.shape[2] ** -0.5).softmax(2)
        return self.projection(self.dropout(tokens.baddbmm(attention, value).flatten(1)))
