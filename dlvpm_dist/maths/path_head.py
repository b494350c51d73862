"""From the encoders' outputs to orthogonal DLVs and their correlations along the paths."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from dlvpm_dist import constants
from dlvpm_dist.maths.confounds import ROWS_PER_CONFOUND, residualizer
from dlvpm_dist.maths.contrast import contrastive_loss
from dlvpm_dist.maths.guides import Guides
from dlvpm_dist.maths.moments import Moments, RunningMoments, centred, with_intercept
from dlvpm_dist.maths.orthogonalization import gram_schmidt
from dlvpm_dist.maths.ranks import strongest_independent


class Whitened(NamedTuple):
    dlvs: Tensor  # [views, rows, dlvs]
    moments: Moments
    present: Tensor  # [rows, views]


class PathHead(nn.Module):
    """Orthogonalises and correlates the views, from Gram matrices of `[1, C, Y_view]`, which add up
    across workers and batches.

    A stack of them holds one block for each view, then one for each edge (view a against view b),
    and, where samples lack views, each edge's a and b over the samples with both.
    """

    first: Tensor
    second: Tensor
    weights: Tensor
    confound_mask: Tensor
    used: Tensor  # [views, 1, dlvs]: 1 for the outputs that are trained
    centre: Tensor
    projection: Tensor

    def __init__(
        self,
        n_views: int,
        edges: Sequence[tuple[int, int, float]],
        n_dlvs: int,
        confound_mask: Tensor,
        orthogonalizer: Callable[[Tensor], Tensor],
        momentum: float,
    ) -> None:
        """Build the head. `confound_mask` [views, confounds] has 1 for each view's confounds."""
        super().__init__()
        n_confounds = confound_mask.shape[1]
        self.register_buffer("confound_mask", confound_mask[:, None], persistent=False)
        self.n_views, self.n_dlvs, self.n_confounds = n_views, n_dlvs, n_confounds
        self.orthogonalizer, self.kernel = orthogonalizer, constants.KERNEL
        first, second, weights = zip(*edges, strict=True)
        self.register_buffer("first", torch.tensor(first), persistent=False)
        self.register_buffer("second", torch.tensor(second), persistent=False)
        self.register_buffer("weights", torch.tensor(weights, dtype=torch.float64), False)
        columns = n_confounds + n_dlvs
        self.running = RunningMoments(n_views, columns, momentum)
        self.register_buffer("centre", torch.zeros(n_views, columns, dtype=torch.float64))
        self.register_buffer("projection", self.centre.new_zeros(n_views, columns, n_dlvs))
        self.register_buffer("used", torch.ones(n_views, 1, n_dlvs), persistent=False)
        self.limited_views: dict[int, int] = {}
        """Those that have fewer DLVs than the model, each with its number."""

    def limit_to(self, used: Sequence[np.ndarray]) -> None:
        """Train only the outputs that are marked for each view."""
        self.used.copy_(torch.tensor(np.stack(used))[:, None])
        self.limited_views = {v: int(own.sum()) for v, own in enumerate(used) if not own.all()}

    def grams(self, outputs: Tensor, confounds: Tensor, present: Tensor | None) -> Tensor:
        """Sum products of outputs [views, rows, dlvs] and confounds, by `present` [rows, views]."""
        rows = with_intercept(confounds * self.confound_mask, outputs)
        if present is not None:
            rows = rows * present.T[..., None]
        a, b = rows.index_select(0, self.first), rows.index_select(0, self.second)
        if present is None:
            return torch.cat([rows, a]).mT @ torch.cat([rows, b])
        a, b = a * b[..., :1].detach(), b * a[..., :1].detach()
        return torch.cat([rows, a, a, b]).mT @ torch.cat([rows, b, a, b])

    def correlation_loss(self, grams: Tensor) -> Tensor:
        """The paper's loss: over both directions of each edge and over DLVs, weight * (1 - r)."""
        views, edges, sides = self._blocks(grams)
        projection = self._orthogonalize(views)
        self.running.update(views)
        a, b = projection.index_select(0, self.first), projection.index_select(0, self.second)
        correlation = (a * (edges.covariance @ b)).sum(1)
        weights = self.weights
        if len(sides):
            both = torch.cat([a, b])
            variance_a, variance_b = (both * (sides @ both)).sum(1).chunk(2)
            correlation = correlation * (variance_a * variance_b).clamp(min=1e-12).rsqrt()
            # An edge counts by its samples; two samples always correlate perfectly.
            weights = weights * (edges.count > 2) * edges.count / views.count.max().clamp(min=1)
        return 2 * (1 - correlation).sum(1) @ weights

    def whitened(self, outputs: Tensor, confounds: Tensor, present: Tensor) -> Whitened:
        """Clear and orthonormalise the whole batch's outputs. The shapes are as for `grams`."""
        rows = with_intercept(confounds * self.confound_mask, outputs) * present.T[..., None]
        views = centred(rows.mT @ rows)
        dlvs = (rows[..., 1:] - views.mean[:, None]) @ self._orthogonalize(views)
        return Whitened(dlvs.to(outputs.dtype), views, present)

    def contrastive_loss(self, batch: Whitened) -> Tensor:
        """Give the default loss."""
        dlvs, views, present = batch
        self.running.update(views)
        # A view with too few rows to whiten would give the others huge rivals.
        usable = present.T & (self.running.count > self.n_dlvs + 1)[:, None]
        dlvs = torch.where(usable[..., None], dlvs, 0)
        return (
            contrastive_loss(dlvs, usable, self.first, self.second, self.kernel).double()
            @ self.weights
        )

    def guidance_loss(self, batch: Whitened, guides: Guides) -> Tensor:
        """Reward each view for following the guides of the whole batch, as much as its edges do."""
        dlvs = batch.dlvs * batch.present.T[..., None]
        products = guides.values.T @ dlvs / len(batch.present)
        gains = (guides.gradient(products.detach().sum(0)) * products).sum((1, 2)).double()
        return -2 * (gains[self.first] + gains[self.second]) @ self.weights

    @torch.no_grad()
    def adopt(self, grams: Tensor) -> None:
        """Score with these exact moments."""
        self.running.replace(self._blocks(grams)[0])
        self.centre.copy_(self.running.mean)
        self.projection.copy_(self._exact_projection(self.running.covariance))

    @torch.no_grad()
    def adopt_in_order(self, grams: Tensor, directions: Tensor | None = None) -> None:
        """Score with these exact moments, so that no DLV depends on a later one.

        `directions` [views, dlvs, dlvs] gives each DLV in terms of the outputs, if it is not
        simply one of them.
        """
        self.adopt(grams)
        covariance = self.running.covariance
        kept = residualizer(covariance, self.n_confounds)
        kept = kept if directions is None else kept @ directions
        for view, limit in self.limited_views.items():
            own, strengths = (
                kept[view].T @ covariance[view] @ kept[view],
                self._strengths(grams, kept, view),
            )
            kept[view] *= strongest_independent(own, strengths, limit)
        self.projection.copy_(kept @ gram_schmidt(kept.mT @ covariance @ kept))

    @property
    def directions(self) -> Tensor:
        """Express each DLV in terms of the outputs, as [views, dlvs, dlvs]."""
        return self.projection[:, self.n_confounds :].clone()

    def residual_covariances(self, grams: Tensor) -> Tensor:
        """Give each view's covariance of outputs, once the confounds are removed."""
        covariance = self._blocks(grams)[0].covariance
        residualize = residualizer(covariance, self.n_confounds)
        return residualize.mT @ covariance @ residualize

    @torch.no_grad()
    def calibrate(self, grams: Tensor) -> None:
        """Score with these exact moments, and put the DLVs that agree best first."""
        self.adopt(grams)
        edges = self._blocks(grams)[1]
        axes = torch.linalg.eigh(self.agreement(grams).nan_to_num()).eigenvectors.flip(1)
        self.rotate(axes * axes.gather(0, axes.abs().argmax(0, keepdim=True)).sign())
        # Descent cannot undo a reflection in a view that has no more features than DLVs.
        for view in reversed(range(self.n_views)):
            a, b = self.projection[self.first], self.projection[self.second]
            own = self.weights * ((self.first == view) | (self.second == view))
            self.projection[view] *= torch.where(
                own @ (a * (edges.covariance @ b)).sum(1) < 0, -1, 1
            )

    def agreement(self, grams: Tensor) -> Tensor:
        """Average the DLVs' symmetric covariance between views [dlvs, dlvs] over the edges."""
        covariance = self._blocks(grams)[1].covariance
        between = self.projection[self.first].mT @ covariance @ self.projection[self.second]
        mean = (between * self.weights[:, None, None]).sum(0) / self.weights.sum()
        return (mean + mean.T) / 2

    @torch.no_grad()
    def rotate(self, rotation: Tensor) -> None:
        """Turn all views by one rotation, which changes neither the loss nor the orthogonality."""
        self.projection.copy_(self.projection @ rotation)

    def collapsed_views(self) -> list[int]:
        """The views whose calibrated DLVs are not orthonormal, as their outputs lack the rank."""
        covariance = self.projection.mT @ self.running.covariance @ self.projection
        wanted = torch.ones_like(covariance[:, 0])
        for view in self.limited_views:
            wanted[view] = self.projection[view].any(0)
        error = (covariance - wanted.diag_embed()).abs().amax((1, 2))
        return (~(error < 1e-4)).nonzero().flatten().tolist()

    def scores(self, view: int, outputs: Tensor, confounds: Tensor | None) -> Tensor:
        """Compute DLVs [rows, dlvs]. Without confounds, every row gets their average effect."""
        if confounds is None:
            confounds = self.centre[view, : self.n_confounds].expand(len(outputs), -1)
        rows = torch.cat([(confounds * self.confound_mask[view]).double(), outputs.double()], dim=1)
        return (rows - self.centre[view]) @ self.projection[view]

    def _blocks(self, grams: Tensor) -> tuple[Moments, Moments, Tensor]:
        sizes = [self.n_views, len(self.first), len(grams) - self.n_views - len(self.first)]
        views, edges, sides = zip(*(part.split(sizes) for part in centred(grams)), strict=True)
        return Moments(*views), Moments(*edges), sides[2]

    def _strengths(self, grams: Tensor, projection: Tensor, view: int) -> Tensor:
        """Sum the correlations of each of a view's projected outputs with its neighbours'."""
        squares = (projection * (self.running.covariance @ projection)).sum(1, keepdim=True)
        unit, between = (
            projection * squares.clamp(min=1e-30).rsqrt(),
            self._blocks(grams)[1].covariance,
        )
        weights = self.weights * ((self.first == view) | (self.second == view))
        return weights @ (unit[self.first] * (between @ unit[self.second])).sum(1)

    def _orthogonalize(self, batch: Moments) -> Tensor:
        covariance = self.running.top_up(batch, self.n_dlvs + 2)
        if not self.n_confounds:
            return self.orthogonalizer(covariance)
        steadied = self.running.top_up(batch, ROWS_PER_CONFOUND * self.n_confounds)
        return self._project(residualizer(steadied, self.n_confounds), covariance)

    def _exact_projection(self, covariance: Tensor) -> Tensor:
        return self._project(residualizer(covariance, self.n_confounds), covariance)

    def _project(self, residualize: Tensor, covariance: Tensor) -> Tensor:
        return residualize @ self.orthogonalizer(residualize.mT @ covariance @ residualize)
