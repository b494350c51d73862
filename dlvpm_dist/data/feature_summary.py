"""Each feature's count, mean, variance and range, gathered piece by piece."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from dlvpm_dist.data.blocks import CELLS_IN_TILE, Block, spans, with_values
from dlvpm_dist.errors import UserError
from dlvpm_dist.threads import on_threads

_FEWEST_COLUMNS = 32


def logged(counts: np.ndarray) -> np.ndarray:
    if (counts < 0).any():
        raise UserError(
            f"`log: true` is for counts, but there are values down to {np.nanmin(counts):g}. "
            "If they are logged already, remove the key."
        )
    return np.log2(counts + 1)


@dataclass(frozen=True)
class FeatureSummary:
    count: np.ndarray
    mean: np.ndarray
    squares: np.ndarray  # summed about the mean
    low: np.ndarray
    high: np.ndarray
    nonzero: np.ndarray

    @classmethod
    def of(cls, raw: Block, log: bool) -> FeatureSummary:
        if not isinstance(raw, np.ndarray):
            return cls(*_summarise_sparse(with_values(raw, logged(raw.data)) if log else raw))
        parts = on_threads(
            lambda columns: _summarise(logged(raw[:, columns]) if log else raw[:, columns]),
            spans(raw.shape[1], max(_FEWEST_COLUMNS, CELLS_IN_TILE // max(1, len(raw)))),
        )
        return cls(*(np.concatenate(part) for part in zip(*parts, strict=True)))

    @property
    def variance(self) -> np.ndarray:
        return self.squares / np.maximum(self.count, 1)

    def __getitem__(self, features: np.ndarray) -> FeatureSummary:
        return FeatureSummary(*(part[features] for part in vars(self).values()))

    def __add__(self, other: FeatureSummary) -> FeatureSummary:
        count = self.count + other.count
        shift, share = other.mean - self.mean, other.count / np.maximum(count, 1)
        return FeatureSummary(
            count,
            self.mean + shift * share,
            self.squares + other.squares + shift**2 * share * self.count,
            np.minimum(self.low, other.low),
            np.maximum(self.high, other.high),
            self.nonzero + other.nonzero,
        )


def _summarise(block: np.ndarray) -> tuple[np.ndarray, ...]:
    missing = np.isnan(block)
    gaps = np.nonzero(missing) if missing.any() else (np.zeros(0, int),) * 2
    count = len(block) - np.bincount(gaps[1], minlength=block.shape[1])
    values = block.astype(np.float64)
    values[gaps] = 0
    mean = values.sum(0) / np.maximum(count, 1)
    values -= mean
    values[gaps] = 0
    low, high = np.fmin.reduce(block, 0, initial=np.inf), np.fmax.reduce(block, 0, initial=-np.inf)
    nonzero = count - (block == 0).sum(0, dtype=np.int32)
    return count, mean, np.einsum("ij,ij->j", values, values), low, high, nonzero


def _summarise_sparse(block: csr_array) -> tuple[np.ndarray, ...]:
    (n_rows, width), stored = block.shape, block.data != 0
    values, columns = block.data[stored], block.indices[stored].astype(np.intp)
    nonzero = np.bincount(columns, minlength=width)
    mean = np.bincount(columns, values, width) / n_rows
    squares = np.bincount(columns, np.square(values - mean[columns]), width)
    low = np.where(nonzero < n_rows, 0, np.inf).astype(np.float32)
    high = 0 - low
    np.minimum.at(low, columns, values)
    np.maximum.at(high, columns, values)
    return np.full(width, n_rows), mean, squares + (n_rows - nonzero) * mean**2, low, high, nonzero
