"""Linear path modelling by ridge regression on every feature: the closed form of a small cohort.

Each view in turn is regressed on the sum of its neighbours' scores, and orthonormalised. With a
fixed penalty this is ridge path CCA. Otherwise views pass on leave-one-out scores, so that one
that can fit anything does not mislead the others, and each picks its own penalty. A second round
then scales each feature by its correlation with the neighbours' scores.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dlvpm_dist import constants
from dlvpm_dist.maths.guides import Guides
from dlvpm_dist.maths.ranks import dlv_limits, strongest
from dlvpm_dist.maths.spectrum import Components, Residuals, Spectrum, thin_product

# With fewer, the weakest DLV depends on the order of the samples.
_SUBSPACE_ITERATIONS = 50
_CONVERGED, _ENOUGH_TO_COMPARE = 1e-11, 1e-6
_SWEEPS = 12
_SWEEPS_THAT_CHOOSE = (1, 3, 6)


@dataclass(frozen=True)
class LinearStart:
    """One view's solution. `(x - mean) @ weights` has unit variance."""

    mean: np.ndarray  # [features]
    weights: np.ndarray  # [features, dlvs]
    penalty: float
    components: Components | None = None
    """The view's leading principal components, if they were asked for."""


class _View:
    def __init__(self, values: np.ndarray, rows: np.ndarray, confounds: np.ndarray) -> None:
        self.residuals = Residuals(values, rows, confounds)
        self.rows, self.nuisance = self.residuals.rows, self.residuals.nuisance
        self.leverage = self.nuisance.square().sum(1, keepdim=True).clamp(max=1 - 1e-6)
        self.plain = self.spectrum = Spectrum(self.residuals)
        self.penalty = constants.FIRST_PENALTY
        self.target = torch.empty(0)

    def cleared(self, columns: Tensor) -> Tensor:
        return columns - self.nuisance @ (self.nuisance.T @ columns)

    def aim_at(self, neighbours: Tensor, limit: int) -> None:
        """Aim at the neighbours' scores, or at those `limit` of them that it predicts best."""
        self.target = self.cleared(neighbours[self.rows])
        if limit < neighbours.shape[1]:
            self.target *= strongest((self.fitted() * self.target).sum(0), limit)
        self.target = _orthonormal(self.target)

    def fitted(self) -> Tensor:
        return thin_product(self.spectrum.left, self._ridge_coordinates())

    def _ridge_coordinates(self) -> Tensor:
        return self.spectrum.kept_share(self.penalty) * self.spectrum.coordinates(self.target)

    def left_out(self, penalties: Sequence[float]) -> Tensor:
        """Score each row by a fit to the other rows, as [penalties, rows, dlvs]."""
        spectrum = self.spectrum
        shares = spectrum.kept_share(torch.tensor(penalties, dtype=torch.float64))
        coordinates = shares[:, :, None] * spectrum.coordinates(self.target)[:, None]
        fits = thin_product(spectrum.left, coordinates.flatten(1)).unflatten(
            1, (len(penalties), -1)
        )
        slack = 1 - self.leverage - thin_product(spectrum.left_squared, shares)
        fits, slack = fits.transpose(0, 1), slack.clamp(min=1e-6).T[..., None]
        return self.target / (1 - self.leverage) - (self.target - fits) / slack

    def choose_penalty(self) -> None:
        """Take the largest penalty whose leave-one-out correlation is as good as the best."""
        scores, n_rows = self.cleared(self.left_out(constants.PENALTIES)), len(self.rows)
        by_dlv = (scores * self.target).sum(1) / scores.norm(dim=1).clamp(min=1e-30)
        means = by_dlv.mean(1)
        error = (1 - by_dlv[means.argmax()].square()).norm() / by_dlv.shape[1] / n_rows**0.5
        good = means >= means.max() - error * (constants.SAMPLES_FOR_LOW_PENALTY / n_rows) ** 2
        self.penalty = constants.PENALTIES[int(good.nonzero().max())]

    def reweigh(self) -> None:
        # Each DLV has an equal say, or the strongest would silence the others' features.
        squares = self.residuals.correlations(self.target).square()
        relevance = (squares / squares.mean(0).clamp(min=1e-30)).mean(1)
        doubt = (constants.SAMPLES_FOR_FEATURE_WEIGHTS / len(self.rows)) ** 4
        self.spectrum = Spectrum(self.residuals, (relevance + doubt + 1e-6).sqrt())

    def solution(self, n_components: int = 0) -> LinearStart:
        coordinates, root_n = _orthonormal(self._ridge_coordinates()), len(self.rows) ** 0.5
        weights = self.spectrum.weights_for(coordinates * root_n)
        components = self.plain.components(n_components) if n_components else None
        return LinearStart(self.residuals.mean.numpy(), weights.numpy(), self.penalty, components)


def path_ridge(
    views: Sequence[np.ndarray],
    present: np.ndarray,
    confounds: np.ndarray,
    paths: np.ndarray,
    n_dlvs: int,
    penalty: float | None = None,
    guides: Guides | None = None,
    n_components: int = 0,
) -> list[LinearStart]:
    """Solve for each view's weights.

    views: [rows, features] each; present: [rows, views]; confounds: [rows, columns]; paths: the
    symmetric matrix of the edges' weights; guides: of the same rows.
    """
    solver = _Solver(views, present, confounds, paths, n_dlvs, guides)
    if penalty is not None:
        solver.converge(penalty)
    else:
        solver.cross_validate()
        for view in solver.views:
            view.reweigh()
        solver.cross_validate()
        solver.put_best_first()
    return solver.solution(n_components)


def path_ridges(
    views: Sequence[np.ndarray],
    present: np.ndarray,
    confounds: np.ndarray,
    paths: np.ndarray,
    n_dlvs: int,
    penalties: Sequence[float],
) -> Iterator[list[LinearStart]]:
    """Solve as `path_ridge` for each penalty, from one decomposition and the last solution."""
    solver = _Solver(views, present, confounds, paths, n_dlvs, None)
    for penalty in penalties:
        solver.converge(penalty, _ENOUGH_TO_COMPARE)
        yield solver.solution()


def ranks_up_to(
    most: int, views: Sequence[Any], present: np.ndarray, confounds: np.ndarray
) -> list[int]:
    """Find each view's rank as `path_ridge` does, from a thin random sketch of it."""
    random, ranks = np.random.default_rng(0), []
    for values, rows in zip(views, present.T, strict=True):
        width, enough = values.shape[1], most + 10
        sketch = np.eye(width) if width <= enough else random.standard_normal((width, enough))
        squares = _View(values @ sketch.astype(np.float32), rows, confounds).plain.squares
        ranks.append(min(most, len(squares)))
    return ranks


class _Solver:
    def __init__(
        self,
        views: Sequence[np.ndarray],
        present: np.ndarray,
        confounds: np.ndarray,
        paths: np.ndarray,
        n_dlvs: int,
        guides: Guides | None,
    ) -> None:
        usable = present & (present @ paths > 0)
        self.views = [_View(values, usable[:, i], confounds) for i, values in enumerate(views)]
        self.paths, self.guides = torch.from_numpy(paths), guides
        self.limits = dlv_limits([len(view.plain.squares) for view in self.views], paths, n_dlvs)
        # The best-linked view goes last, so that it ends fitted to all the others.
        self.order = np.argsort(paths.sum(1), kind="stable").tolist()
        self.scores = self._shared_subspace(n_dlvs, len(present)).repeat(len(views), 1, 1)

    def _shared_subspace(self, n_dlvs: int, n_rows: int) -> Tensor:
        """The directions that the views predict best together, by subspace iteration."""
        generator = torch.Generator().manual_seed(0)
        basis = torch.randn(n_rows, n_dlvs + 10, dtype=torch.float64, generator=generator)
        for _ in range(_SUBSPACE_ITERATIONS):
            basis = torch.linalg.qr(basis).Q
            image = torch.zeros_like(basis)
            for view in self.views:
                view.target = basis[view.rows]
                image.index_add_(0, view.rows, view.fitted())
            previous, basis = basis, image
        return previous @ torch.linalg.eigh(previous.T @ basis).eigenvectors.flip(1)[:, :n_dlvs]

    def _sweep(self, leave_out: bool, choose: bool = False) -> None:
        for i in self.order:
            view = self.views[i]
            neighbours = torch.tensordot(self.paths[i], self.scores, 1)
            if self.guides:
                guides = self.guides.values.double()
                pull = guides @ self.guides.gradient(guides.T @ self.scores.sum(0))
                neighbours += self.paths[i].sum() * pull
            view.aim_at(neighbours, self.limits[i])
            if choose:
                view.choose_penalty()
            own = view.fitted()
            if leave_out:
                own = view.cleared(view.left_out([view.penalty])[0]).lerp(
                    own, constants.SHARE_OF_OWN_FIT
                )
            self.scores[i] = 0
            self.scores[i, view.rows] = _orthonormal(own) * len(own) ** 0.5

    def converge(self, penalty: float, tolerance: float = _CONVERGED) -> None:
        for view in self.views:
            view.penalty = penalty
        for _ in range(200):
            before = self.scores.clone()
            self._sweep(leave_out=False)
            if (self.scores - before).square().mean() < tolerance:
                return

    def cross_validate(self) -> None:
        for view in self.views:
            view.penalty = constants.FIRST_PENALTY
        for _ in range(5):
            self._sweep(leave_out=False)
        for sweep in range(_SWEEPS):
            self._sweep(leave_out=True, choose=sweep in _SWEEPS_THAT_CHOOSE)

    def put_best_first(self) -> None:
        agreement = (self.scores * torch.tensordot(self.paths, self.scores, 1)).sum((0, 1))
        order = agreement.argsort(descending=True)
        self.scores = self.scores[..., order]
        for view in self.views:
            view.target = view.target[:, order]

    def solution(self, n_components: int = 0) -> list[LinearStart]:
        """Give the weights, with each DLV pointing towards its longer tail."""
        signs = torch.where(self.scores.mean(0).pow(3).sum(0) < 0, -1, 1)
        for view in self.views:
            view.target = view.target * signs
        return [view.solution(n_components) for view in self.views]


def _orthonormal(columns: Tensor) -> Tensor:
    """Orthonormalise the columns in order. Those of zeros stay so."""
    if not (used := columns.any(0)).all():
        result = torch.zeros_like(columns)
        result[:, used] = _orthonormal(columns[:, used])
        return result
    basis, triangle = torch.linalg.qr(columns)
    return basis * torch.where(triangle.diagonal() < 0, -1, 1)
