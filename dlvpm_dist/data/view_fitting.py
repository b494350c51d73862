"""Fitting one view's preprocessing to the samples that no selection will be judged on."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from dlvpm_dist.config.cohort import Preprocessing
from dlvpm_dist.data.counts import DepthScaling, are_counts, may_be_counts
from dlvpm_dist.data.feature_names import match_features
from dlvpm_dist.data.feature_summary import FeatureSummary
from dlvpm_dist.data.matrix import Matrix
from dlvpm_dist.data.pieces import AlignedView, Recipe, Runner
from dlvpm_dist.data.preprocessing import fit_preprocessor, varying_features
from dlvpm_dist.data.sparse_view import ViewValues
from dlvpm_dist.data.variance_filter import most_variable
from dlvpm_dist.errors import UserError, some

MOST_FEATURES = 1_000_000
# A stored cell takes twice the memory of a dense one, and about twice the time in a product.
_DENSEST_SPARSE = 0.25
_MIRNA = re.compile(r"([a-z]{3}\W?|[a-z]{3}_)?(mir|let)[\W_]?\d|mimat\d", re.IGNORECASE)
_FEWEST_GENOME_WIDE = 10_000


@dataclass
class FittedView:
    view: AlignedView
    recipe: Recipe
    rows: np.ndarray
    """The indices of the samples that are prepared so far: the cohort's sample, or all."""
    values: ViewValues
    nonzero_share: float
    notes: list[str]

    def keep(self, kept: np.ndarray) -> None:
        """Narrow the view to some of its features."""
        narrowed = self.recipe.preprocessor.narrowed(kept)
        self.recipe = Recipe(self.recipe.columns[kept], narrowed, self.recipe.sparse)
        self.values = self.values.take(kept, axis=1)
        self.notes.append(f"Kept the {len(kept):,} features that best follow the linked views")

    @property
    def row_bytes(self) -> float:
        return len(self.recipe.columns) * (8 * self.nonzero_share if self.recipe.sparse else 4)

    def sample(self, sampled: np.ndarray) -> ViewValues:
        """Give the prepared rows at these indices, without a copy if they are the first."""
        at = np.searchsorted(self.rows, sampled)
        return self.values[: len(at)] if at[-1] + 1 == len(at) else self.values[at]

    def everyone(self, n_rows: int) -> ViewValues:
        """Give the prepared rows of the whole cohort."""
        if len(self.rows) == n_rows:
            return self.values
        builder = self.recipe.builder(n_rows)
        builder.put(self.rows, self.values)
        others = self.view.where(lambda indices: ~np.isin(indices, self.rows))
        others.prepare_into(builder, self.recipe)
        return builder.build()


def fit_view(
    name: str,
    matrix: Matrix,
    options: Preprocessing,
    samples: pd.Index,
    n_fitted: int,
    sampled: np.ndarray,
    runner: Runner,
    filters_as_paper: bool,
    will_be_held: bool,
) -> FittedView:
    """Learn from the first `n_fitted` of `samples`, and prepare those at the indices `sampled`.

    A dense view that will be held is prepared whole and in place, so that it is copied only once.
    """
    fitted = AlignedView.of(matrix, samples[:n_fitted], runner)
    summary = fitted.summary(log=False)
    depth, notes = _depth_scaling(name, matrix, options, fitted, summary)
    if depth:
        matrix = depth.applied_to(matrix)
        fitted = AlignedView.of(matrix, samples[:n_fitted], runner)
    log = options.log or depth is not None
    summary = fitted.summary(log) if log else summary
    top_variance = options.top_variance
    if filters_as_paper and top_variance is None and not options.only_features:
        top_variance = _share_kept_by_paper(matrix.features, summary, notes)
    listed = _listed(matrix.features, options.only_features, notes)
    columns = _columns(matrix.features, listed, fitted, summary, log, top_variance, notes)
    summary = summary[columns]

    n_cells = len(fitted.indices) * len(columns)
    gaps = n_cells - int(summary.count.sum())
    nonzero_share = (int(summary.nonzero.sum()) + gaps) / n_cells
    is_sparse = nonzero_share <= _DENSEST_SPARSE
    transform = options.transform or ("pareto" if depth else "rank_normal")

    view = AlignedView.of(matrix, samples, runner)
    rows = np.arange(len(samples)) if will_be_held and not is_sparse else sampled
    read = view.where(lambda indices: np.isin(indices, rows))
    positions = np.searchsorted(rows, read.indices)
    to_fit = np.flatnonzero(np.isin(read.indices, sampled[sampled < n_fitted]))
    raw = read.values(columns) if is_sparse else read.laid_out(columns, rows)
    names = [matrix.features[i] for i in columns]
    preprocessor = fit_preprocessor(
        names, summary, raw, log, transform, to_fit if is_sparse else positions[to_fit]
    )
    recipe = Recipe(columns, replace(preprocessor, depth=depth), is_sparse)
    if is_sparse:
        builder = recipe.builder(len(rows))
        builder.put(positions, recipe(raw))
        values = builder.build()
    else:
        values = preprocessor(raw, out=raw)
        values[~np.isin(rows, read.indices)] = 0

    if gaps:
        notes.append(f"Set missing cells ({gaps / n_cells:.2%} in training) to the mean")
    steps = ("log2(x + 1), then " if log else "") + transform
    held = f"; held sparse ({nonzero_share:.1%} nonzero)" if recipe.sparse else ""
    shape = f"{len(view.indices):,} samples x {len(columns):,} features"
    notes.append(f"{shape}; transform: {steps}{held}")
    return FittedView(view, recipe, rows, values, nonzero_share, notes)


def _depth_scaling(
    name: str, matrix: Matrix, options: Preprocessing, fitted: AlignedView, summary: FeatureSummary
) -> tuple[DepthScaling | None, list[str]]:
    """The scaling of a view of counts, and what to tell the user of the decision."""
    if options.counts and summary.low.min() < 0:
        raise UserError(
            f"`counts: true`, but there are values down to {summary.low.min():g}. If they are "
            "normalised already, remove the key."
        )
    is_open = options.counts is None and options.transform != "none" and not matrix.absent_is_zero
    if not (options.counts or (is_open and may_be_counts(name, matrix.features, summary))):
        return None, []
    totals = fitted.totals()
    if not totals.depth.any():
        return None, []
    if is_open and not are_counts(matrix.features, totals):
        return None, ["Not taken as sequencing counts. If they are, set `counts: true`"]
    depth = DepthScaling.fit(matrix.features, summary, totals)
    low, high = np.quantile(totals.depth, [0.05, 0.95])
    note = (
        f"{'Recognised as counts' if is_open else 'Counts'}, mostly {low:,.0f} to {high:,.0f} a "
        f"sample: each is scaled to the median depth of {depth.depth:,.0f}"
    )
    return depth, [note + (". If they are not counts, set `counts: false`" if is_open else "")]


def _share_kept_by_paper(
    features: Sequence[str], summary: FeatureSummary, notes: list[str]
) -> float:
    """Choose the paper's variance filter by what the view holds. Its name can be anything."""
    kind, share = "no miRNAs or genome-wide measurements", 1.0
    if 2 * sum(bool(_MIRNA.match(name)) for name in features) > len(features):
        kind, share = "miRNAs", 0.5
    elif len(features) >= _FEWEST_GENOME_WIDE and not np.isin(summary.high, (0, 1, 2)).all():
        kind, share = "genome-wide measurements", 0.1
    notes.append(f"It holds {kind}, so the paper's preset keeps {share:.0%} of its features")
    return share


def _listed(features: Sequence[str], wanted: Sequence[str], notes: list[str]) -> np.ndarray:
    """Find the columns of the features that the job lists, or give all if it lists none."""
    if not wanted:
        return np.arange(len(features))
    found = match_features(wanted, features)
    absent = [name for name, column in zip(wanted, found, strict=True) if column < 0]
    if len(absent) == len(wanted):
        raise UserError(
            f"it has none of its `only_features` ({some(wanted)}), but {some(features)}."
        )
    lacks = f". It lacks {some(absent, 10)}" if absent else ""
    notes.append(
        f"Kept {len(wanted) - len(absent):,} of the {len(wanted):,} listed features{lacks}"
    )
    return np.unique(found[found >= 0])


def _columns(
    features: Sequence[str],
    listed: np.ndarray,
    fitted: AlignedView,
    summary: FeatureSummary,
    is_logged: bool,
    top_variance: float | None,
    notes: list[str],
) -> np.ndarray:
    columns, top = varying_features(features, summary), top_variance or 1
    if not len(columns := columns[np.isin(columns, listed)]):
        raise UserError("no feature varies between the training samples.")
    if constant := len(listed) - len(columns):
        notes.append(f"Dropped {constant:,} features that do not vary in training samples")
    if (count := int(top) if top > 1 else max(1, round(top * len(listed)))) < len(columns):
        columns = most_variable(fitted, summary, is_logged, columns, count, notes)
    if len(columns) > MOST_FEATURES:
        raise UserError(
            f"{len(columns):,} features exceed the limit of {MOST_FEATURES:,}. Set top_variance."
        )
    return columns
