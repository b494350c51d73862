"""`top_variance`: the features that vary most, and not merely the most expressed or least seen."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from dlvpm_dist.data.blocks import Block
from dlvpm_dist.data.feature_summary import FeatureSummary
from dlvpm_dist.data.pieces import AlignedView

_WELL_OBSERVED = 0.5
_FEWEST_FOR_A_TREND = 8
# On a log scale the SD hardly follows the mean, and for unlogged values it is in proportion.
_LEAST_SLOPE, _LEAST_RANGE = 0.6, 3
# For TPM this share of the mean value is about 1, the usual pseudo-count.
_PSEUDO_COUNT = 1 / 30


def most_variable(
    fitted: AlignedView,
    summary: FeatureSummary,
    is_logged: bool,
    varying: np.ndarray,
    count: int,
    notes: list[str],
) -> np.ndarray:
    """Keep `count` of the `varying` columns, in their order.

    Variance is that which is left once gaps are set to the mean. Features with a value in under
    half of the samples come last, since a few values can have any variance.
    """
    how = ""
    if not is_logged and _are_unlogged(summary[varying]):
        scale = float(1 / (_PSEUDO_COUNT * summary.mean[varying].mean()))
        pieces = [replace(p, read=partial(_times, p.read, scale)) for p in fitted.pieces]
        summary, how = replace(fitted, pieces=pieces).summary(log=True), ", judged on a log scale"
    # Rounding to float32 makes equal variances tie, whatever the order of summation.
    squares = summary.squares[varying].astype(np.float32)
    is_scarce = summary.count[varying] < _WELL_OBSERVED * len(fitted.indices)
    notes.append(f"Kept the {count:,} most variable of {len(varying):,} features{how}")
    return varying[np.sort(np.lexsort((-squares, is_scarce))[:count])]


def _times(read: Callable[[], Block], scale: float) -> Block:
    return read() * np.float32(scale)


def _are_unlogged(summary: FeatureSummary) -> bool:
    """Say whether the SD grows with the mean among the highest features, as for TPM."""
    if len(summary.mean) < _FEWEST_FOR_A_TREND or summary.low.min() < 0:
        return False
    if np.isin(summary.high, (1, 2)).all():  # calls or genotypes
        return False
    top = summary[np.argsort(-summary.mean)[: max(_FEWEST_FOR_A_TREND, len(summary.mean) // 4)]]
    if top.mean[0] < _LEAST_RANGE * top.mean[-1]:
        return False
    return bool(np.polyfit(np.log(top.mean), np.log(top.variance) / 2, 1)[0] > _LEAST_SLOPE)
