"""Ridge path CCA from sums of products alone: the closed form of a large cohort.

As in `path_ridge`, each view in turn is regressed on its neighbours' scores. The problem is solved
for all samples and, side by side, without each fold, on which each view's penalty is then chosen.
"""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import torch
from torch import Tensor

from dlvpm_dist import constants
from dlvpm_dist.maths.guides import Guides
from dlvpm_dist.maths.orthogonalization import gram_schmidt
from dlvpm_dist.maths.ranks import dlv_limits, strongest

_SWEEPS = 80
_SWEEPS_THAT_CHOOSE = (4, 12, 30)
_ROUNDING = 1e-6


def real_spectrum(gram: Tensor) -> tuple[Tensor, Tensor]:
    """Rising eigenvalues and their vectors, with zeros for those that are rounding error.

    The error of float32 sums follows the sizes of the columns that a vector combines, so a
    feature in large units does not hide the others.
    """
    squares, axes = torch.linalg.eigh(gram)
    sizes = (gram.diagonal(dim1=-2, dim2=-1)[..., None] * axes.square()).sum(-2)
    is_real = squares > _ROUNDING * sizes + 1e-14 * squares[..., -1:]
    return squares * is_real, axes * is_real[..., None, :]


def column_spans(widths: Sequence[int]) -> list[slice]:
    """Where each view's columns lie, with all views side by side."""
    return [slice(*ends) for ends in pairwise(accumulate(widths, initial=0))]


def gram_ridge(
    fold_grams: Tensor,
    widths: Sequence[int],
    counts: Sequence[float],
    units: Sequence[float],
    paths: Tensor,
    n_dlvs: int,
    penalty: float | None = None,
    guides: Guides | None = None,
) -> list[tuple[Tensor, float]]:
    """Solve for each view's weights [columns, dlvs], which give unit variance, and its penalty.

    fold_grams [folds, columns, columns] are of all views' centred columns, with zeros where a view
    is absent, and then of any guides. For each view, `counts` has its samples and `units` their
    mean squared length.
    """
    solver = _Solver(fold_grams, column_spans(widths), counts, units, paths, n_dlvs, guides)
    penalties = [constants.FIRST_PENALTY if penalty is None else penalty] * len(widths)
    # The best-linked view goes last, so that it ends fitted to all the others.
    order = paths.sum(1).argsort(stable=True).tolist()
    for sweep in range(_SWEEPS):
        for view in order:
            if penalty is None and sweep in _SWEEPS_THAT_CHOOSE:
                penalties[view] = solver.best_penalty(view)
            solver.refit(view, penalties[view])
    return list(zip(solver.solution(), penalties, strict=True))


class _Solver:
    """Alternating ridge fits. Tensors lead with the folds left out, and then all samples."""

    def __init__(
        self,
        fold_grams: Tensor,
        spans: list[slice],
        counts: Sequence[float],
        units: Sequence[float],
        paths: Tensor,
        n_dlvs: int,
        guides: Guides | None,
    ) -> None:
        self.folds, self.spans, self.counts, self.units = fold_grams, spans, counts, units
        total = fold_grams.sum(0, keepdim=True)
        self.grams = torch.cat([total - fold_grams, total])
        self.spectra = [real_spectrum(self.grams[:, span, span]) for span in spans]
        ranks = [int(squares[-1].count_nonzero()) for squares, _ in self.spectra]
        self.limits = dlv_limits(ranks, paths.cpu().numpy(), n_dlvs)
        self.guides, self.degrees, self.n_columns = guides, paths.sum(1), spans[-1].stop
        widths = torch.tensor([span.stop - span.start for span in spans], device=paths.device)
        self.links = paths.repeat_interleave(widths, dim=1)[..., None]  # [views, columns, 1]
        start = torch.randn(self.n_columns, n_dlvs, generator=torch.Generator().manual_seed(0))
        self.weights = start.to(total).repeat(len(self.grams), 1, 1)

    def refit(self, view: int, penalty: float) -> None:
        self.weights[:, self.spans[view]] = self._regressions(view, [penalty])[0]

    def best_penalty(self, view: int) -> float:
        """Choose the penalty whose scores follow the neighbours' best in the folds left out."""
        span, target = self.spans[view], self._target(view)[:-1]
        weights = self._regressions(view, constants.PENALTIES)[:, :-1]
        covariance = (weights * (self.folds[:, span] @ target)).sum((1, 2))
        variance = (weights * (self.folds[:, span, span] @ weights)).sum((1, 2))
        of_target = (target * (self.folds @ target)).sum((0, 1))
        correlations = (covariance * (variance * of_target).rsqrt()).nan_to_num(0, 0, 0)
        return constants.PENALTIES[int(correlations.mean(1).argmax())]

    def solution(self) -> list[Tensor]:
        """Give the weights, best DLV first, and each with its largest weight positive."""
        weights, gram = self.weights[-1], self.grams[-1, :, : self.n_columns]
        agreement = torch.stack(
            [
                (weights[span] * (gram[span] @ (links * weights))).sum(0)
                for span, links in zip(self.spans, self.links, strict=True)
            ]
        ).sum(0)
        weights = weights[:, agreement.argsort(descending=True)]
        weights = weights * weights.gather(0, weights.abs().argmax(0, keepdim=True)).sign()
        return [weights[span] for span in self.spans]

    def _target(self, view: int) -> Tensor:
        """Give the weights, on all the columns, of what a view is regressed on."""
        target, n = self.links[view] * self.weights, self.n_columns
        if not self.guides:
            return target
        pull = self.guides.gradient(self.grams[:, n:, :n] @ self.weights)
        return torch.cat([target, self.degrees[view] * pull], dim=1)

    def _regressions(self, view: int, penalties: Sequence[float]) -> Tensor:
        """Fit weights [penalties, fits, columns, dlvs] that give orthonormal scores."""
        (squares, axes), span = self.spectra[view], self.spans[view]
        squares = squares[..., None]
        products = axes.mT @ (self.grams[:, span] @ self._target(view))
        ridges = squares.new_tensor(penalties)[:, None, None, None] * self.units[view]
        fits = torch.where(squares > 0, products / (squares + ridges), 0)
        if self.limits[view] < fits.shape[-1]:
            fits *= strongest((fits * products).sum(-2, keepdim=True), self.limits[view])
        whitener = gram_schmidt(fits.mT @ (squares * fits) / self.counts[view])
        # A fold may hold all the samples of a rare view, and must then have no say.
        return (axes @ fits @ whitener).nan_to_num(0, 0, 0)
