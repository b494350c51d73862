"""Removing the linear effect of confounds, given the covariance of `[C, Y]`."""

import torch
from torch import Tensor, nn

from dlvpm_dist.maths.moments import RunningMoments, centred, with_intercept
from dlvpm_dist.maths.reducer import Reducer

# With fewer rows than this for each confound column, the regression would eat the signal.
ROWS_PER_CONFOUND = 8
_RIDGE = 1e-7


def regression_slopes(of_confounds: Tensor, with_outputs: Tensor) -> Tensor:
    """Regress outputs on confounds, from covariances alone. Gives [..., confounds, outputs]."""
    # On the correlation scale, one cut-off suits confounds in any units.
    variances = of_confounds.diagonal(dim1=-2, dim2=-1)
    scale = torch.where(variances > 1e-12, variances.rsqrt(), 0)
    outer = scale[..., :, None] * scale[..., None, :]
    # A slight ridge stands in for the pseudo-inverse, for which a GPU would have to wait.
    identity = torch.eye(outer.shape[-1], dtype=outer.dtype, device=outer.device)
    correlations, wanted = of_confounds * outer, with_outputs * scale[..., None]
    inverse = torch.linalg.inv_ex(correlations + _RIDGE * identity).inverse
    slopes = inverse @ wanted
    return (slopes + inverse @ (wanted - correlations @ slopes)) * scale[..., None]


def residualizer(covariance: Tensor, n_confounds: int) -> Tensor:
    """Give the matrix `A` for which centred `[C, Y] @ A` is Y less its regression on C."""
    of_confounds = covariance[..., :n_confounds, :n_confounds].detach()
    slopes = regression_slopes(of_confounds, covariance[..., :n_confounds, n_confounds:])
    identity = torch.eye(slopes.shape[-1], dtype=slopes.dtype, device=slopes.device)
    return torch.cat([-slopes, identity.expand(*slopes.shape[:-2], -1, -1)], dim=-2)


class ConfoundRemoval(nn.Module):
    """Remove confounds inside any torch model: `layer(features, confounds)` gives residuals.

    Training regresses within the batch; evaluation uses the running moments, and so treats each
    sample alone. Code categories as indicator columns. Under DDP, pass a `GroupReducer`.
    """

    def __init__(
        self,
        n_features: int,
        n_confounds: int,
        momentum: float = 0.95,
        reducer: Reducer | None = None,
    ) -> None:
        super().__init__()
        self.n_confounds = n_confounds
        self.reducer = reducer or Reducer()
        self.running = RunningMoments(1, n_confounds + n_features, momentum)

    def forward(self, features: Tensor, confounds: Tensor) -> Tensor:
        rows = with_intercept(confounds, features)
        mean, covariance = self.running.mean.double(), self.running.covariance.double()
        if self.training:
            batch = centred(self.reducer.sum_for_rows(rows.T @ rows)[None])
            mean = batch.mean
            covariance = self.running.top_up(batch, ROWS_PER_CONFOUND * self.n_confounds)
            self.running.update(batch)
        residuals = (rows[:, 1:] - mean) @ residualizer(covariance[0], self.n_confounds)
        return residuals.to(features.dtype)
