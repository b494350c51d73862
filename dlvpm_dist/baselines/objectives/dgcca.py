"""Deep generalised CCA (Benton et al. 2019). It links all views, whatever the path model."""

import torch
from torch import Tensor

from dlvpm_dist.baselines.objectives.base import Comparator

_RIDGE = 1e-3


class Dgcca(Comparator):
    def loss(self, outputs: Tensor, present: Tensor) -> Tensor:
        """The least squared error with which the views' outputs can give one orthonormal G.

        That is `views * dlvs` less the leading eigenvalues of the sum of the views' projections,
        which are also those of the Gram matrix of the whitened outputs.
        """
        n_views, _, n_dlvs = outputs.shape
        has = present.T[..., None].double()
        counts = has.sum(1, keepdim=True).clamp(min=1)
        centred = (outputs - (outputs * has).sum(1, keepdim=True) / counts) * has
        ridge = _RIDGE * torch.eye(n_dlvs, device=outputs.device)
        lower = torch.linalg.cholesky_ex(centred.mT @ centred + ridge).L
        white = torch.linalg.solve_triangular(lower, centred.mT, upper=False).flatten(0, 1)
        return n_views * n_dlvs - torch.linalg.eigvalsh(white @ white.T)[-n_dlvs:].sum()
