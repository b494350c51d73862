"""The rank-normal transform: for each feature, a broken line from quantiles to normal scores."""

import math

import numpy as np
from scipy.special import ndtri

_FEWEST_KNOTS, _MOST_KNOTS = 12, 128
# The knots of a very wide view would be most of its saved model.
_KNOTS_IN_VIEW = 1_300_000
_MOST_KNOTS_COUNTED = 16


def knot_shares(n_rows: int, n_features: int) -> np.ndarray:
    """Place the knots at every rank of a small cohort, or else crowded into the tails."""
    most = int(np.clip(_KNOTS_IN_VIEW // n_features, _FEWEST_KNOTS, _MOST_KNOTS))
    if n_rows <= most:
        return np.linspace(0, 1, max(n_rows, 2))
    return (1 - np.cos(np.linspace(0, np.pi, most))) / 2


def normal_knots(values: np.ndarray, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give each column's quantiles, and their standardised normal scores with ties averaged."""
    ordered = np.array(values.T, order="C")
    ordered.sort(axis=1)  # NaN comes last
    n_rows = ordered.shape[1]
    known = np.maximum(n_rows - np.isnan(ordered).sum(1, keepdims=True, dtype=np.int32), 1)
    position = np.arange(n_rows, dtype=np.int32)
    starts_run = np.ones(ordered.shape, bool)
    starts_run[:, 1:] = ordered[:, 1:] != ordered[:, :-1]
    first = np.maximum.accumulate(position * starts_run, axis=1)
    ends_run = np.roll(starts_run, -1, axis=1)
    from_end = np.maximum.accumulate(position * ends_run[:, ::-1], axis=1)[:, ::-1]

    # Twice a mid-rank is a whole number, so one small table serves each count of known values.
    counts, which = np.unique(known, return_inverse=True)
    shares_below = (np.arange(2 * n_rows) + 1) / (2 * counts[:, None])
    tables = ndtri(np.where(shares_below < 1, shares_below, 0.5)).astype(np.float32)
    scores = tables.take((first - from_end) + (which * 2 * n_rows + n_rows - 1))
    mean = scores.sum(1, keepdims=True) / known
    variance = np.square(scores).sum(1, keepdims=True) / known - mean**2

    knots = np.rint(shares * (known - 1)).astype(np.int64)
    standard = (np.take_along_axis(scores, knots, 1) - mean) / np.sqrt(variance.clip(1e-12))
    return np.nan_to_num(np.take_along_axis(ordered, knots, 1)), standard.astype(np.float32)


def interpolate(values: np.ndarray, knots: np.ndarray, images: np.ndarray) -> np.ndarray:
    """Map each column through its own broken line [columns, knots], flat beyond its ends.

    `np.interp` would need a call for each column, and its search mispredicts every branch.
    """
    n_columns, n_knots = knots.shape
    stride = 2 ** max(0, math.ceil(math.log2(n_knots / _MOST_KNOTS_COUNTED)))
    padded = np.full((n_columns, n_knots + stride), np.inf, np.float32)
    padded[:, :n_knots] = knots
    heights = np.zeros_like(padded)
    heights[:, :n_knots] = images
    values = np.minimum(np.maximum(values, knots[:, 0].copy()), knots[:, -1].copy())

    # Find the last knot at or below each value: by counting every few, and then by bisection.
    passed = np.zeros(values.shape, np.uint8)
    for knot in knots[:, stride::stride].T.copy():
        passed += (values >= knot).view(np.uint8)
    at = passed * np.uint8(stride) + np.arange(0, padded.size, padded.shape[1])
    x, y = padded.ravel(), heights.ravel()
    while stride := stride // 2:
        at += (values >= x[stride:].take(at)).view(np.uint8) * np.uint8(stride)
    left, low = x.take(at), y.take(at)
    with np.errstate(divide="ignore"):  # A gap lands on the first knot, which may be tied.
        return low + (values - left) / (x[1:].take(at) - left) * (y[1:].take(at) - low)
