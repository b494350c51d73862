"""DLVPM-Twins with iterative orthogonalisation (Ing et al., 2025): each DLV is freed of the
earlier ones. It needs more tiles in a batch than DLVs."""

from torch import Tensor

from dlvpm_dist.maths.orthogonalization import gram_schmidt
from dlvpm_dist.models.twins.columns import disagreement, ridged_gram, standardized


def deflate(embedding: Tensor) -> Tensor:
    y = standardized(embedding)
    return y @ gram_schmidt(ridged_gram(y, len(y)))


def iterative_loss(a: Tensor, b: Tensor) -> Tensor:
    return disagreement(deflate(a), deflate(b))
