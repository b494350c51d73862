"""VICReg (Bardes et al., 2022): keep the views close, and outputs varied and uncorrelated."""

from torch import Tensor

from dlvpm_dist.models.twins.columns import off_diagonal_squares

_INVARIANCE, _VARIANCE, _COVARIANCE = 25, 25, 1


def vicreg_loss(a: Tensor, b: Tensor) -> Tensor:
    loss = _INVARIANCE * (a - b).square().mean()
    for view in (a, b):
        scaled = (view - view.mean(0)) / (len(view) - 1) ** 0.5
        spread = (scaled.square().sum(0) + 1e-4).sqrt()
        loss = loss + _VARIANCE / 2 * (1 - spread).relu().mean()
        loss = loss + _COVARIANCE * off_diagonal_squares(scaled, scaled) / view.shape[1]
    return loss
