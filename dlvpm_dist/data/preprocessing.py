"""One view's fitted preprocessing: which features are kept, and how their values are mapped."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy.sparse import csr_array, issparse

from dlvpm_dist import constants
from dlvpm_dist.data.blocks import CELLS_IN_TILE, Block, dense, map_tiles, spans, with_values
from dlvpm_dist.data.counts import DepthScaling
from dlvpm_dist.data.feature_summary import FeatureSummary, logged
from dlvpm_dist.data.normal_scores import interpolate, knot_shares, normal_knots
from dlvpm_dist.data.sparse_view import SparseView
from dlvpm_dist.data.technical_depth import TechnicalDepth
from dlvpm_dist.errors import UserError
from dlvpm_dist.threads import on_threads

# Beyond this and the training range, a z-score says more about an error than about the sample.
_LARGEST_Z = 6


@dataclass(frozen=True)
class Preprocessor:
    """All statistics are of the inner training samples, after any depth scaling and log."""

    features: list[str]
    log: bool
    transform: str
    mean: np.ndarray
    sd: np.ndarray
    low: np.ndarray
    high: np.ndarray
    quantiles: np.ndarray  # [features, knots]; no knots unless the transform is rank_normal
    normal_scores: np.ndarray  # [features, knots]: where each quantile maps to
    typical_sd: float = 1
    """The mean SD, by which Pareto scaling gives the features a mean variance of 1."""
    depth: DepthScaling | None = None
    """For counts. It needs all of a sample's features, so it comes before anything else here."""
    technical_depth: TechnicalDepth | None = None
    """A confound of this view alone."""

    ARRAYS = ("mean", "sd", "low", "high", "quantiles", "normal_scores")

    def __call__(self, raw: Block, out: np.ndarray | None = None) -> np.ndarray:
        """Preprocess raw values, whose columns follow `features`. `out` may be `raw` itself."""
        return map_tiles(self._mapped, dense(raw), out)

    def undone(self, prepared: np.ndarray) -> np.ndarray:
        """Map preprocessed values back to their own scale, but for any log."""
        if self.transform == "rank_normal":
            scores, quantiles = self.normal_scores, self.quantiles
            return map_tiles(
                lambda tile, at: interpolate(tile, scores[at], quantiles[at]), prepared
            )
        return prepared if self.transform == "none" else prepared * self.divisor + self.mean

    def in_own_units(self, prepared: np.ndarray) -> np.ndarray:
        """Map them back all the way. Counts come out at the training samples' median depth."""
        values = self.undone(prepared).clip(self.low, self.high)
        return np.exp2(values) - 1 if self.log else values

    def in_kind(self, raw: Block) -> np.ndarray | SparseView:
        """Preprocess values, which stay sparse if they are."""
        return self.sparsely(raw) if issparse(raw) else self(raw)

    def sparsely(self, raw: Block) -> SparseView:
        """The same values, with work and memory only for the cells that are not zero."""
        block, background = csr_array(raw), self.background
        values = logged(block.data) if self.log else block.data
        if self.transform == "rank_normal":
            block = _interpolate_sparse(with_values(block, values), self)
            mapped = _gaps_to_zero(block.data)
        else:
            mapped = self._rescaled(values, block.indices.astype(np.intp))
        return SparseView(with_values(block, mapped - background[block.indices]), background)

    @cached_property
    def background(self) -> np.ndarray:
        """What a zero becomes in each feature."""
        return self(np.zeros((1, len(self.features)), np.float32))[0]

    @cached_property
    def divisor(self) -> np.ndarray:
        """What each centred feature is divided by. For ranks, its like near the mean."""
        if self.transform == "pareto":
            return np.sqrt(self.sd * self.typical_sd)
        return np.ones_like(self.sd) if self.transform == "none" else self.sd

    @property
    def output_moments(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and SD of each preprocessed feature."""
        return self.mean * (self.transform == "none"), self.sd / self.divisor

    def _mapped(self, raw: np.ndarray, columns: slice) -> np.ndarray:
        values = logged(raw) if self.log else raw
        if self.transform != "rank_normal":
            return self._rescaled(values, columns)
        line = self.quantiles[columns], self.normal_scores[columns]
        return _gaps_to_zero(interpolate(values, *line))

    def _rescaled(self, values: np.ndarray, columns: slice | np.ndarray) -> np.ndarray:
        mean = self.mean[columns]
        if self.transform == "none":
            return np.where(np.isnan(values), mean, values).astype(np.float32, copy=False)
        low, high = (bound[columns] for bound in self._bounds)
        return _gaps_to_zero((values.clip(low, high) - mean) / self.divisor[columns])

    @cached_property
    def _bounds(self) -> tuple[np.ndarray, np.ndarray]:
        reach = _LARGEST_Z * self.sd
        return np.minimum(self.low, self.mean - reach), np.maximum(self.high, self.mean + reach)

    def narrowed(self, kept: np.ndarray) -> Preprocessor:
        arrays = {name: getattr(self, name)[kept] for name in self.ARRAYS}
        return replace(self, features=[self.features[i] for i in kept], **arrays)


def confound_owners(n_shared: int, preprocessors: Iterable[Preprocessor]) -> list[int | None]:
    """For each confound column, the one view that it belongs to, or None if it is everyone's."""
    owners: list[int | None] = [None] * n_shared
    for view, one in enumerate(preprocessors):
        owners += [view] * (one.technical_depth.coding.width if one.technical_depth else 0)
    return owners


def confound_mask(owners: Sequence[int | None], n_views: int) -> np.ndarray:
    """float32 [views, columns], with 1 for the confounds that are removed from each view."""
    mask = [[owner in (None, view) for owner in owners] for view in range(n_views)]
    return np.array(mask, np.float32).reshape(n_views, len(owners))


def varying_features(names: Sequence[str], summary: FeatureSummary) -> np.ndarray:
    """List the columns that vary, in order of name, so that the file's order cannot matter."""
    by_name = np.array(sorted(range(len(names)), key=names.__getitem__), dtype=np.int64)
    return by_name[(summary.high > summary.low)[by_name]]


def fit_preprocessor(
    features: list[str],
    summary: FeatureSummary,
    sample: Block,
    log: bool,
    transform: str,
    rows: np.ndarray | None = None,
) -> Preprocessor:
    """Fit a transform. `summary` covers all the samples to fit to. Some or all of them are in
    `sample`, raw, at `rows` if it holds others too."""
    quantiles = normal_scores = np.zeros((len(features), 0), np.float32)
    if transform == "rank_normal":
        used = np.arange(sample.shape[0]) if rows is None else rows
        shares = knot_shares(len(used), len(features))
        by_column = sample if isinstance(sample, np.ndarray) else sample.tocsc()

        def knots_of(columns: slice) -> tuple[np.ndarray, np.ndarray]:
            block = dense(by_column[:, columns])[used]
            return normal_knots(logged(block) if log else block, shares)

        parts = on_threads(knots_of, spans(len(features), CELLS_IN_TILE // len(used)))
        quantiles, normal_scores = (np.concatenate(part) for part in zip(*parts, strict=True))
        if len(features) > constants.WIDEST_IN_FULL_PRECISION:
            normal_scores = normal_scores.astype(np.float16)
    moments = (summary.mean, np.sqrt(summary.variance), summary.low, summary.high)
    mean, sd, low, high = (moment.astype(np.float32) for moment in moments)
    return Preprocessor(
        features, log, transform, mean, sd, low, high, quantiles, normal_scores, float(sd.mean())
    )


def fit_ranks(features: Sequence[str], raw: np.ndarray) -> tuple[Preprocessor, np.ndarray]:
    """A rank-normal preprocessor for rows held in memory, and the columns that it takes."""
    summary = FeatureSummary.of(raw, log=False)
    kept = varying_features(features, summary)
    if not len(kept):
        raise UserError("No feature varies between these samples.")
    names = [features[i] for i in kept]
    return fit_preprocessor(names, summary[kept], raw[:, kept], False, "rank_normal"), kept


def _gaps_to_zero(mapped: np.ndarray) -> np.ndarray:
    mapped[np.isnan(mapped)] = 0
    return mapped


def _interpolate_sparse(block: csr_array, fitted: Preprocessor) -> csr_array:
    by_column = block.tocsc()
    for column, (start, stop) in enumerate(pairwise(by_column.indptr.tolist())):
        if start < stop:
            cells = by_column.data[start:stop]
            cells[:] = np.interp(cells, fitted.quantiles[column], fitted.normal_scores[column])
    return by_column.tocsr()
