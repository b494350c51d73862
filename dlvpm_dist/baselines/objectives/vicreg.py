"""VICReg (Bardes et al. 2022), with invariance along each edge and its published weights."""

from torch import Tensor

from dlvpm_dist.baselines.objectives.base import Comparator

INVARIANCE, VARIANCE, COVARIANCE = 25, 25, 1


class Vicreg(Comparator):
    def loss(self, outputs: Tensor, present: Tensor) -> Tensor:
        n_views, _, n_dlvs = outputs.shape
        total = outputs.new_zeros(())
        for a, b, both, share in self.linked(outputs, present):
            total = total + INVARIANCE * share * ((a - b).square() * both[:, None]).mean()
        for values, has in zip(outputs, present.T[..., None], strict=True):
            count = has.sum()
            centred = (values - (values * has).sum(0) / count.clamp(min=1)) * has
            covariance = centred.T @ centred / (count - 1).clamp(min=1)
            variances = covariance.diagonal()
            shortfall = (1 - (variances + 1e-4).sqrt()).relu().mean()
            overlap = (covariance.square().sum() - variances.square().sum()) / n_dlvs
            penalty = VARIANCE * shortfall + 2 * COVARIANCE * overlap
            total = total + (count > 1) * penalty / n_views
        return total
