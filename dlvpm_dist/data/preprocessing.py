"""One view's fitted preprocessing: which features are kept, and how their values are mapped."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri

from dlvpm_dist.config.cohort import Preprocessing
from dlvpm_dist.data.feature_summary import FeatureSummary, logged
from dlvpm_dist.errors import UserError

_MOST_KNOTS = 128
# Beyond this and the training range, a z-score says more about an error than about the patient.
_LARGEST_Z = 6
_COLUMNS_AT_ONCE = 512


@dataclass(frozen=True)
class Preprocessor:
    """All statistics are those of the training patients, after the log if there is one."""

    features: list[str]
    log: bool
    transform: str
    mean: np.ndarray
    sd: np.ndarray
    low: np.ndarray
    high: np.ndarray
    quantiles: np.ndarray  # [features, knots]; no knots unless the transform is rank_normal
    normal_scores: np.ndarray  # [features, knots]: where each quantile maps to

    ARRAYS = ("mean", "sd", "low", "high", "quantiles", "normal_scores")

    def __call__(self, raw: np.ndarray) -> np.ndarray:
        """float32 [rows, features] from raw values whose columns follow `features`."""
        values = logged(raw) if self.log else raw
        if self.transform == "none":
            return np.where(np.isnan(values), self.mean, values).astype(np.float32, copy=False)
        if self.transform == "rank_normal":
            mapped = _interpolate(values, self.quantiles, self.normal_scores)
        else:
            reach = _LARGEST_Z * self.sd
            low, high = np.minimum(self.low, self.mean - reach), self.mean + reach
            mapped = (values.clip(low, np.maximum(self.high, high)) - self.mean) / self.sd
        mapped[np.isnan(mapped)] = 0
        return mapped

    def narrowed(self, kept: np.ndarray) -> "Preprocessor":
        arrays = {name: getattr(self, name)[kept] for name in self.ARRAYS}
        return replace(self, features=[self.features[i] for i in kept], **arrays)


def choose_features(
    names: Sequence[str], summary: FeatureSummary, top_variance: float | None
) -> np.ndarray:
    """The columns to keep, in order of name, so that their order in the file cannot matter."""
    by_name = np.array(sorted(range(len(names)), key=names.__getitem__), dtype=np.int64)
    varying = by_name[(summary.high > summary.low)[by_name]]
    if top_variance is None or top_variance == 1:
        return varying
    count = int(top_variance) if top_variance > 1 else max(1, round(top_variance * len(names)))
    # Rounding to float32 makes equal variances tie, whatever the order of summation.
    variance = summary.variance[varying].astype(np.float32)
    return varying[np.sort(np.argsort(-variance, kind="stable")[:count])]


def fit_preprocessor(
    features: list[str], summary: FeatureSummary, sample: np.ndarray, options: Preprocessing
) -> Preprocessor:
    """`summary` covers all training patients, and `sample` holds raw rows of some or all."""
    quantiles = normal_scores = np.zeros((len(features), 0), np.float32)
    if options.transform == "rank_normal":
        values = logged(sample) if options.log else sample
        starts = range(0, len(features), _COLUMNS_AT_ONCE)
        parts = [_normal_knots(values[:, i : i + _COLUMNS_AT_ONCE]) for i in starts]
        quantiles, normal_scores = (np.concatenate(part) for part in zip(*parts, strict=True))
    moments = (summary.mean, np.sqrt(summary.variance), summary.low, summary.high)
    mean, sd, low, high = (moment.astype(np.float32) for moment in moments)
    return Preprocessor(
        features, options.log, options.transform, mean, sd, low, high, quantiles, normal_scores
    )


def fit_to_values(
    features: Sequence[str], raw: np.ndarray, options: Preprocessing
) -> tuple[Preprocessor, np.ndarray]:
    """A preprocessor for rows held in memory, and the columns that it takes."""
    summary = FeatureSummary.of(raw, options.log)
    kept = choose_features(features, summary, options.top_variance)
    if not len(kept):
        raise UserError("No feature varies between these samples.")
    names = [features[i] for i in kept]
    return fit_preprocessor(names, summary[kept], raw[:, kept], options), kept


def _normal_knots(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Quantiles of each column, and their standardised normal scores with ties averaged."""
    ordered = np.sort(np.ascontiguousarray(values.T), axis=1)  # NaN comes last
    n_rows = ordered.shape[1]
    known = np.maximum((~np.isnan(ordered)).sum(1, keepdims=True), 1)
    place = np.arange(n_rows, dtype=np.int32)
    starts_run = np.ones(ordered.shape, bool)
    starts_run[:, 1:] = ordered[:, 1:] != ordered[:, :-1]
    first = np.maximum.accumulate(place * starts_run, axis=1)
    ends_run = np.roll(starts_run, -1, axis=1)
    last = np.minimum.accumulate(np.where(ends_run, place, n_rows)[:, ::-1], axis=1)[:, ::-1]

    # Twice a mid-rank is a whole number, so one small table serves each count of known values.
    scores = np.empty(ordered.shape, np.float32)
    for count in np.unique(known):
        table = np.zeros(2 * n_rows, np.float32)
        table[: 2 * count - 1] = ndtri((np.arange(2 * count - 1) + 1) / (2 * count))
        alike = known[:, 0] == count
        scores[alike] = table[first[alike] + last[alike]]
    mean = scores.sum(1, keepdims=True, dtype=np.float64) / known
    variance = np.square(scores).sum(1, keepdims=True, dtype=np.float64) / known - mean**2

    knots = np.rint(_knot_shares(n_rows) * (known - 1)).astype(np.int64)
    standard = (np.take_along_axis(scores, knots, 1) - mean) / np.sqrt(variance.clip(1e-12))
    return np.nan_to_num(np.take_along_axis(ordered, knots, 1)), standard.astype(np.float32)


def _knot_shares(n_rows: int) -> np.ndarray:
    """Every rank of a small cohort; of a large one, ranks that crowd into the tails."""
    if n_rows <= _MOST_KNOTS:
        return np.linspace(0, 1, max(n_rows, 2))
    return (1 - np.cos(np.linspace(0, np.pi, _MOST_KNOTS))) / 2


def _interpolate(values: np.ndarray, knots: np.ndarray, images: np.ndarray) -> np.ndarray:
    """Map each column through its own broken line, which is flat beyond its ends."""
    mapped = np.empty(values.shape, np.float32)
    for start in range(0, len(knots), _COLUMNS_AT_ONCE):
        some = slice(start, start + _COLUMNS_AT_ONCE)
        columns = np.array(values[:, some].T, np.float64, order="C")
        lines = zip(knots[some].astype(np.float64), images[some].astype(np.float64), strict=True)
        for column, line in zip(columns, lines, strict=True):
            column[:] = np.interp(column, *line)
        mapped[:, some] = columns.T
    return mapped
