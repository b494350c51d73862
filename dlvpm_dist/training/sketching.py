"""Sketching every view from all of its training samples, in a few passes of sums.

A pass adds up products shard by shard, in float64, and then across workers. The shards are the
same on any number of workers, and so is the result.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from dlvpm_dist import constants
from dlvpm_dist.maths.confounds import regression_slopes
from dlvpm_dist.maths.gram_ridge import column_spans, real_spectrum
from dlvpm_dist.maths.products import linear
from dlvpm_dist.maths.spectrum import Components
from dlvpm_dist.models.batch import Batch
from dlvpm_dist.models.sketch import Centring, CrossFit, Projection, Sketch, sketch_shape
from dlvpm_dist.models.view_products import back_projected, column_squares
from dlvpm_dist.training.feed import Feed


class Sketches(NamedTuple):
    views: list[Sketch]
    fold_grams: Tensor
    """[folds, columns, columns], of all the sketches side by side, cross-fitted, and any guides."""


def fold_of(shard: int) -> int:
    return shard % constants.FOLDS


def sketch_views(
    feed: Feed, rows: range, paths: Tensor, n_dlvs: int, guides: Tensor | None = None
) -> Sketches:
    """Fit each view's sketch to these rows. `paths` is the symmetric matrix of edge weights."""
    passes = _Passes(feed, rows, paths, guides)
    shapes = [sketch_shape(width, n_dlvs) for width in feed.layout.widths]
    centrings, variances, counts = passes.moments()
    subspaces = passes.leading_subspaces(centrings, [components for components, _ in shapes])
    sketches = [Sketch(each, n) for each, n in zip(subspaces, counts, strict=True)]
    sketches, grams = _on_principal_axes(sketches, passes.fold_grams(sketches))
    wide = {view: supervised // 2 for view, (_, supervised) in enumerate(shapes) if supervised}
    if wide:
        gram, spans = grams.sum(0), _spans(sketches)
        targets = {view: _targets(gram, spans, view, paths, count) for view, count in wide.items()}
        for view, products in passes.products_with(targets, sketches).items():
            squares = gram.diagonal()[spans[view]]
            sketches[view] = _with_supervised(sketches[view], products, squares, variances[view])
        grams = passes.fold_grams(sketches)
    return _standardised(sketches, grams, [components for components, _ in shapes], variances)


def sketches_of_components(
    feed: Feed, rows: range, paths: Tensor, components: Sequence[Components]
) -> list[Sketch]:
    """Make each view's sketch of principal components that are already known for these rows."""
    sketches = []
    moments = _Passes(feed, rows, paths, None).moments()
    for (axes, sds), centring, variances, count in zip(components, *moments, strict=True):
        scale = float(np.square(sds).mean() ** -0.5)
        projection = Projection(centring, torch.as_tensor(axes * scale, device=feed.device))
        sizes = tuple((sds * scale).tolist()), float(variances.sum()) * scale**2
        sketches.append(Sketch(projection, count, None, scale, *sizes))
    return sketches


def leading_projections(feed: Feed, rows: range, paths: Tensor, most: int) -> list[Projection]:
    """Find each view's leading principal subspace in these rows, with a mean variance of 1."""
    passes = _Passes(feed, rows, paths, None)
    centrings, _, counts = passes.moments()
    subspaces = passes.leading_subspaces(centrings, [min(most, w) for w in feed.layout.widths])
    sketches = [Sketch(each, n) for each, n in zip(subspaces, counts, strict=True)]
    squares = passes.fold_grams(sketches).sum(0).diagonal()
    return [
        Projection(each.centring, each.directions * (squares[span].mean() / n).clamp(1e-30).rsqrt())
        for each, n, span in zip(subspaces, counts, _spans(sketches), strict=True)
    ]


@dataclass(frozen=True)
class _Passes:
    feed: Feed
    rows: range
    paths: Tensor
    guides: Tensor | None  # [samples, columns]

    def moments(self) -> tuple[list[Centring], list[Tensor], list[int]]:
        """Find each view's centring, its features' variances once centred, and its samples."""
        layout = self.feed.layout
        origins = [self.paths.new_zeros(width, dtype=torch.float32) for width in layout.widths]
        columns = 1 + layout.n_confounds
        masks = torch.as_tensor(self.feed.shards.confound_mask, device=self.feed.device)
        designs = self._zeros([(columns, columns)] * len(origins))
        products = self._zeros([(width, columns) for width in layout.widths])
        for _, batch, used in self._chunks():
            for i, view in enumerate(batch.views):
                own = nn.functional.pad(batch.confounds * masks[i], (1, 0), value=1)
                own = own * used[:, i, None]
                designs[i] += own.double().T @ own.double()
                products[i] += back_projected(view, origins[i], own)
        centrings, explained, counts = [], [], []
        for design, product in zip(self._summed(designs), self._summed(products), strict=True):
            count = design[0, 0].clamp(min=1)
            mean, confound_mean = product[:, 0] / count, design[0, 1:] / count
            with_features = product[:, 1:].T / count - confound_mean.outer(mean)
            of_confounds = design[1:, 1:] / count - confound_mean.outer(confound_mean)
            slopes = regression_slopes(of_confounds, with_features)
            centrings.append(Centring(mean.float(), confound_mean.float(), slopes.float()))
            explained.append((slopes * with_features).sum(0))
            counts.append(int(count))
        squares = self._zeros([(width,) for width in layout.widths])
        for _, batch, used in self._chunks():
            for i, view in enumerate(batch.views):
                squares[i] += column_squares(view, centrings[i].mean, used[:, i])
        each = zip(self._summed(squares), counts, explained, strict=True)
        return centrings, [(total / n - part).clamp(min=0) for total, n, part in each], counts

    def leading_subspaces(self, centrings: list[Centring], sizes: list[int]) -> list[Projection]:
        """Orthonormal directions that hold most of each view's variance, by subspace iteration."""
        generator, projections, wide = torch.Generator().manual_seed(0), [], []
        for i, (width, size) in enumerate(zip(self.feed.layout.widths, sizes, strict=True)):
            wide += [i] if size < width else []
            start = torch.randn(width, size, generator=generator) if i in wide else torch.eye(size)
            projections.append(Projection(centrings[i], start.to(self.feed.device)))
        for _ in range(constants.POWER_PASSES if wide else 0):
            images = self._zeros([projections[i].directions.shape for i in wide])
            for _, batch, used in self._chunks():
                for i, image in zip(wide, images, strict=True):
                    scores = projections[i](batch.views[i], batch.confounds) * used[:, i, None]
                    image += back_projected(batch.views[i], centrings[i].mean, scores)
            for i, image in zip(wide, self._summed(images), strict=True):
                projections[i] = Projection(centrings[i], _orthonormal(image))
        return projections

    def fold_grams(self, sketches: list[Sketch]) -> Tensor:
        columns = _spans(sketches)[-1].stop + (0 if self.guides is None else self.guides.shape[1])
        grams = self._zeros([(constants.FOLDS, columns, columns)])
        for fold, batch, used in self._chunks():
            values = _side_by_side(sketches, self.guides, batch, used, fold)
            grams[0][fold] += linear(values.T, values.T)
        return self._summed(grams)[0]

    def products_with(
        self, targets: dict[int, Tensor], sketches: list[Sketch]
    ) -> dict[int, Tensor]:
        """Multiply each view's features by its targets, as [folds, features, targets]."""
        widths = self.feed.layout.widths
        sums = self._zeros([(constants.FOLDS, widths[i], t.shape[1]) for i, t in targets.items()])
        for fold, batch, used in self._chunks():
            values = _side_by_side(sketches, self.guides, batch, used, fold)
            for (i, target), total in zip(targets.items(), sums, strict=True):
                mean = sketches[i].projection.centring.mean
                total[fold] += back_projected(
                    batch.views[i], mean, values @ target * used[:, i, None]
                )
        return dict(zip(targets, self._summed(sums), strict=True))

    def _chunks(self) -> Iterator[tuple[int, Batch, Tensor]]:
        """Yield each chunk with its fold, and [rows, views]: 1 where a linked view is there too."""
        for shard, batch in self.feed.chunks(self.rows):
            present = batch.presence.float()
            yield fold_of(shard), batch, present * (present @ self.paths.float() > 0)

    def _zeros(self, shapes: Sequence[Sequence[int]]) -> list[Tensor]:
        return [self.paths.new_zeros(tuple(shape)) for shape in shapes]

    def _summed(self, own: list[Tensor]) -> list[Tensor]:
        return [self.feed.reducer.sum(each) for each in own]


def _spans(sketches: list[Sketch]) -> list[slice]:
    return column_spans([sketch.projection.directions.shape[1] for sketch in sketches])


def _side_by_side(
    sketches: list[Sketch], guides: Tensor | None, batch: Batch, used: Tensor, fold: int
) -> Tensor:
    parts = []
    for sketch, view, is_used in zip(sketches, batch.views, used.T, strict=True):
        values = sketch.projection(view, batch.confounds)
        if sketch.cross_fit:
            sketch.cross_fit.apply(values, view, batch.confounds, fold)
        parts.append(values * is_used[:, None])
    return torch.cat(parts if guides is None else [*parts, guides[batch.indices]], dim=1)


def _axes(gram: Tensor) -> tuple[Tensor, Tensor]:
    """Falling eigenvalues and their vectors, with fixed signs. Negligible vectors are zero."""
    squares, axes = real_spectrum(gram)
    order = squares.argsort(descending=True, stable=True)
    squares, axes = squares[order], axes[:, order]
    signs = axes.gather(0, axes.abs().argmax(0, keepdim=True)).sign()
    return torch.where(squares > 0, squares, 1), axes * signs


def _orthonormal(image: Tensor) -> Tensor:
    """Orthonormalise columns. A view's eigenvalues are squared here, so lengths are evened."""
    image = image / image.norm(dim=0).clamp(min=1e-300)
    gram = image.T @ image
    gram.diagonal().add_(1e-12)
    return torch.linalg.solve_triangular(
        torch.linalg.cholesky(gram).T, image, upper=True, left=False
    )


def _on_principal_axes(sketches: list[Sketch], grams: Tensor) -> tuple[list[Sketch], Tensor]:
    total, turned = grams.sum(0), []
    for sketch, span in zip(sketches, _spans(sketches), strict=True):
        axes = _axes(total[span, span])[1]
        grams[:, span] = axes.T @ grams[:, span]
        grams[:, :, span] = grams[:, :, span] @ axes
        centring, directions = sketch.projection.centring, sketch.projection.directions
        turned.append(replace(sketch, projection=Projection(centring, directions @ axes.float())))
    return turned, grams


def _targets(gram: Tensor, spans: list[slice], view: int, paths: Tensor, count: int) -> Tensor:
    """Choose a view's targets [columns, count]: the linked views' joint leading components, by the
    edges' weights, and any guides, less what the view's own components predict of them."""
    shares = gram.new_zeros(len(gram))
    for span, weight in zip(spans, paths[view], strict=True):
        leading = slice(span.start, min(span.stop, span.start + count))
        shares[leading] = (weight / gram.diagonal()[leading].sum().clamp(min=1e-30)).sqrt()
    linked = shares.nonzero()[:, 0]
    squares, axes = _axes(gram[linked][:, linked] * shares[linked].outer(shares[linked]))
    targets = gram.new_zeros(len(gram), count)
    found = (shares[linked, None] * axes / squares.sqrt())[:, :count]
    targets[linked, : found.shape[1]] = found
    if n_guides := min(len(gram) - spans[-1].stop, count // 2):
        guides = torch.arange(n_guides, device=gram.device) + spans[-1].stop
        targets[:, -n_guides:] = nn.functional.one_hot(guides, len(gram)).T / gram.diagonal()[
            guides
        ].sqrt().clamp(min=1)
    own = spans[view]
    targets[own] = -(gram[own] @ targets) / gram.diagonal()[own, None].clamp(min=1e-30)
    return targets.float()


def _with_supervised(
    sketch: Sketch, products: Tensor, squares: Tensor, variances: Tensor
) -> Sketch:
    """Add two supervised directions for each target, from its covariances with the features.

    The first suits a signal that is spread thin. The second weights each feature by its relevance
    to all the targets, for a signal in a few features, which the rest would drown. `squares` are
    the components' sums of squares, and `variances` are the features'.
    """
    centring, components = sketch.projection.centring, sketch.projection.directions

    def directions(covariances: Tensor) -> Tensor:
        evidence = covariances.square() / variances.clamp(min=1e-12 * variances.max())[:, None]
        relevance = (evidence / evidence.mean(0).clamp(min=1e-300)).mean(1, keepdim=True)
        weights = torch.cat([covariances, covariances * relevance], dim=1).float()
        weights = weights - components @ (components.T @ weights)
        return weights / weights.norm(dim=0).clamp(min=1e-30)

    total, outside = products.sum(0), variances.sum() - squares.sum() / sketch.samples
    cross_fit = CrossFit(
        (1 - outside / squares.clamp(min=1e-30)).clamp(0, 1).float(),
        [Projection(centring, directions(total - own)) for own in products],
    )
    projection = Projection(centring, torch.cat([components, directions(total)], dim=1))
    return Sketch(projection, sketch.samples, cross_fit)


def _standardised(
    sketches: list[Sketch], grams: Tensor, components: list[int], variances: list[Tensor]
) -> Sketches:
    """Scale supervised columns to the last component's variance, and all to a mean of 1."""
    squares, factors, scaled = grams.sum(0).diagonal(), [], []
    for sketch, span, n, of_features in zip(
        sketches, _spans(sketches), components, variances, strict=True
    ):
        sds = (squares[span] / sketch.samples).clamp(min=0).sqrt()
        leading = sds[:n][sds[:n] > 0] if sds[:n].any() else sds.new_ones(1)
        # In a view of low rank, the components leave the supervised directions only rounding error.
        is_real = torch.cat([sds[:n] > 0, sds[n:] > 1e-3 * leading.min()])
        wanted = torch.cat([sds[:n], leading.min().expand(len(sds) - n)])
        scale = float(wanted[is_real].square().mean().nan_to_num(1).rsqrt())
        factor = torch.where(is_real, wanted / sds * scale, 0)
        factors.append(factor)
        centring, cross_fit = sketch.projection.centring, sketch.cross_fit
        if cross_fit:
            folds = [
                Projection(centring, p.directions * factor[n:]) for p in cross_fit.without_fold
            ]
            cross_fit = CrossFit(cross_fit.shrinkage, folds)
        scaled.append(
            Sketch(
                Projection(centring, sketch.projection.directions * factor),
                sketch.samples,
                cross_fit,
                scale,
                tuple((leading * scale).tolist()),
                float(of_features.sum()) * scale**2,
            )
        )
    factor = torch.cat([*factors, torch.ones_like(squares[_spans(sketches)[-1].stop :])])
    return Sketches(scaled, grams * factor.outer(factor))
