"""VICReg (Bardes et al. 2022), with invariance along each edge and its published weights."""

from torch import Tensor

from dlvpm_dist.baselines.objectives.base import Comparator

INVARIANCE, VARIANCE, COVARIANCE = 25, 25, 1


class Vicreg(Comparator):
    def loss(self, outputs: Tensor, present: Tensor) -> Tensor:
        n_views, _, n_dlvs = outputs.shape
        total = outputs.new_zeros(())
        for a, b, share in self.linked(outputs, present):
            total = total + INVARIANCE * share * (a - b).square().sum() / max(a.numel(), 1)
        for values, has in zip(outputs, present.T, strict=True):
            if has.sum() > 1:
                covariance = values[has].T.cov().reshape(n_dlvs, n_dlvs)
                variances = covariance.diagonal()
                shortfall = (1 - (variances + 1e-4).sqrt()).relu().mean()
                overlap = (covariance.square().sum() - variances.square().sum()) / n_dlvs
                total = total + (VARIANCE * shortfall + 2 * COVARIANCE * overlap) / n_views
        return total
