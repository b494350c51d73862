"""What every encoder offers."""

from collections.abc import Mapping
from typing import Annotated

import numpy as np
from pydantic import Field
from torch import Tensor, nn

from dlvpm_dist.maths.path_ridge import LinearStart
from dlvpm_dist.models.view_products import View

Width = Annotated[int, Field(ge=1, le=65_536)]


class Encoder(nn.Module):
    """Maps [rows, features] to [rows, dlvs], each row alone, ending in a linear layer.

    Its constructor takes `n_features`, `n_dlvs`, and keywords with defaults: `dropout`,
    `input_noise` and whatever else `encoder_options` may set.
    """

    rate_factor: float = 1
    """Its weights learn at this multiple of the job's learning rate."""
    weight_decay: float = 0

    def inputs(self, features: View, confounds: Tensor | None) -> View:
        """Work out what `forward` takes. Training never changes it, so this is done only once."""
        return features

    def adopt(self, pretrained: Mapping[str, np.ndarray]) -> None:
        """Take over layers that were trained earlier, if this encoder has such."""


class StartableEncoder(Encoder):
    """An encoder that can begin at the closed-form solution."""

    def start_at(self, start: LinearStart) -> None:
        raise NotImplementedError
