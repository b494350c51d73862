"""DLVPM-Twins with whitening (Ing et al., 2025): maximise `tr(A'B)` with `A'A = B'B = I`."""

from torch import Tensor

from dlvpm_dist.maths.orthogonalization import zca
from dlvpm_dist.models.twins.columns import disagreement, is_wide, ridged_gram, standardized


def whiten(embedding: Tensor) -> Tensor:
    """Whiten by `Y (Y'Y)^-1/2`, or by the equal `(YY')^-1/2 Y` where that is smaller."""
    y = standardized(embedding)
    return zca(ridged_gram(y.T, len(y))) @ y if is_wide(y) else y @ zca(ridged_gram(y, len(y)))


def whitening_loss(a: Tensor, b: Tensor) -> Tensor:
    return disagreement(whiten(a), whiten(b))
