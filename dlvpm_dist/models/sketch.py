"""A view's sketch: the few linear features that stand for it in the closed form and the network."""

from dataclasses import dataclass

from torch import Tensor

from dlvpm_dist import constants
from dlvpm_dist.models.view_products import View, projected


def sketch_shape(n_features: int, n_dlvs: int) -> tuple[int, int]:
    """The numbers of principal components and of supervised directions."""
    components = max(constants.COMPONENTS, 2 * n_dlvs)
    supervised = 2 * max(constants.TARGETS, n_dlvs)
    if n_features <= max(constants.WIDEST_KEPT_WHOLE, components + supervised):
        return n_features, 0
    return components, supervised


@dataclass(frozen=True)
class Centring:
    """What is subtracted from a view: its mean, and its regression on the confounds."""

    mean: Tensor  # [features]
    confound_mean: Tensor  # [confounds]
    slopes: Tensor  # [confounds, features]


class Projection:
    """A centred view times some directions [features, columns]."""

    def __init__(self, centring: Centring, directions: Tensor) -> None:
        self.centring, self.directions = centring, directions.float().contiguous()
        self.effects = centring.slopes @ self.directions

    def __call__(self, view: View, confounds: Tensor) -> Tensor:
        values = projected(view, self.centring.mean, self.directions)
        return values.addmm_(confounds - self.centring.confound_mean, self.effects, alpha=-1)


@dataclass(frozen=True)
class CrossFit:
    """Makes a wide view's training rows look as new rows will.

    Each sample pulls the sketch its own way, so on training rows it looks better than it is.
    """

    shrinkage: Tensor  # [components]: what is left of each without that pull
    without_fold: list[Projection]
    """The supervised directions, fitted without each fold."""

    def apply(self, values: Tensor, view: View, confounds: Tensor, fold: int) -> None:
        """Change `values`, the sketch of some rows of that fold."""
        values[:, : len(self.shrinkage)] *= self.shrinkage
        values[:, len(self.shrinkage) :] = self.without_fold[fold](view, confounds)


@dataclass(frozen=True)
class Sketch:
    """Leading principal components and then supervised directions, with a mean variance of 1."""

    projection: Projection
    samples: int
    cross_fit: CrossFit | None = None
    scale: float = 1
    """The SD in the sketch of independent noise with unit SD in the features."""
    component_sds: tuple[float, ...] = ()
    """Falling, and without those that are zero."""
    squared_length: float = 1
    """Of a whole row on average, in the sketch's units."""
