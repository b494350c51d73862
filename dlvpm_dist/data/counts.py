"""Recognising sequencing counts, and scaling each sample to a common depth."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from dlvpm_dist.data.blocks import Block, with_values
from dlvpm_dist.data.feature_names import match_features
from dlvpm_dist.data.feature_summary import FeatureSummary
from dlvpm_dist.data.matrix import Matrix, Piece

# With fewer features, the total is as much biology as depth.
_FEWEST_FEATURES = 8
# Estimated counts, such as RSEM's, are whole for most genes but not all.
SHARE_WHOLE = 2 / 3
# Large float32 numbers are whole whatever they measure.
_LARGEST_TELLING = 2**20
# Counts vary at least as a Poisson does. Copy numbers and genotypes vary less than their mean.
_LEAST_DISPERSION = 0.9
# Scores and pixels share a ceiling, which many features reach. Counts have none.
_SHARE_AT_CEILING = 0.1
# Some tumours have a handful of mutations, but cells with so few reads are filtered out.
_FEW_EVENTS, _SHARE_WITH_FEW = 10, 0.02
_MOSTLY_ONES = 1.25

_PEAK = re.compile(r"(chr)?\w{1,5}[:_-]\d{3,}[_-]\d{3,}|peak[_-]?\d+", re.IGNORECASE)
_OF_PEAKS = {"atac", "scatac", "snatac", "peak", "peaks"}
_OF_GENOMES = re.compile(r"muts?|mutations?|snvs?|snps?|variants?|cn|s?cn[av]s?|copy|genotypes?")


class Totals(NamedTuple):
    """For each sample: the sum of its values, and how many are nonzero, and nonzero and whole."""

    depth: np.ndarray
    nonzero: np.ndarray
    whole: np.ndarray

    @classmethod
    def of(cls, block: Block) -> Totals:
        if not isinstance(block, np.ndarray):
            cells = block.data.astype(np.float64), block.data != 0, _is_count(block.data)
            return cls(*(with_values(block, each).sum(1) for each in cells))
        depth = block.sum(1, np.float64, where=~np.isnan(block))
        return cls(depth, (np.abs(block) > 0).sum(1), _is_count(block).sum(1))

    @classmethod
    def joined(cls, parts: Sequence[Totals]) -> Totals:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    @property
    def are_whole(self) -> bool:
        return bool(self.whole.sum() >= SHARE_WHOLE * self.nonzero.sum())


def _is_count(values: np.ndarray) -> np.ndarray:
    return (values > 0) & (values == np.rint(values))


def may_be_counts(view: str, features: Sequence[str], summary: FeatureSummary) -> bool:
    """The signs that need no further pass over the view. `are_counts` has the rest."""
    varying = summary[summary.high > summary.low]
    high = varying.high
    if len(high) < _FEWEST_FEATURES or varying.low.min() < 0:
        return False
    if np.mean((high == np.rint(high)) & (high < _LARGEST_TELLING)) < SHARE_WHOLE:
        return False
    # Binarised peaks and mutation calls can hold the very same numbers. Only names differ.
    words = re.findall(r"[a-z]+", view.lower())
    if _OF_PEAKS.intersection(words) or _are_peaks(features):
        return True
    if any(map(_OF_GENOMES.fullmatch, words)):
        return False
    has_ceiling = (high == high.max()).sum() > max(2, _SHARE_AT_CEILING * len(high))
    return not has_ceiling and np.median(varying.variance / varying.mean) >= _LEAST_DISPERSION


def are_counts(features: Sequence[str], totals: Totals) -> bool:
    like_mutations = (
        totals.depth.sum() < _MOSTLY_ONES * totals.nonzero.sum()
        and np.mean(totals.depth < _FEW_EVENTS) > _SHARE_WITH_FEW
    )
    return totals.are_whole and (_are_peaks(features) or not like_mutations)


def _are_peaks(features: Sequence[str]) -> bool:
    return 2 * sum(bool(_PEAK.fullmatch(name)) for name in features) > len(features)


@dataclass(frozen=True)
class DepthScaling:
    """Scales each sample to the median depth of the samples that it was fitted on.

    Depth is judged on the features that a sample has, so a panel or a file with further genes
    lands on the same scale.
    """

    features: list[str]
    expected: np.ndarray  # float32 [features]: the mean count at the median depth
    whole: bool
    """Whether the counts were whole numbers, so that other values betray other units."""

    @classmethod
    def fit(cls, names: Sequence[str], summary: FeatureSummary, totals: Totals) -> DepthScaling:
        seen = sorted(np.flatnonzero(summary.count).tolist(), key=names.__getitem__)
        shares = summary.mean[seen] / summary.mean[seen].sum()
        expected = shares * np.median(totals.depth[totals.depth > 0])
        return cls([names[i] for i in seen], expected.astype(np.float32), totals.are_whole)

    @property
    def depth(self) -> float:
        return float(self.expected.sum())

    def factors_for(self, matrix: Matrix) -> Callable[[Block], np.ndarray]:
        """A function from a block of this matrix to what each of its rows is multiplied by."""
        columns = match_features(self.features, matrix.features)
        expected, counted = np.zeros((2, len(matrix.features)))
        expected[columns[columns >= 0]] = self.expected[columns >= 0]
        counted[columns[columns >= 0]] = 1
        return partial(_factors, counted, expected)

    def applied_to(self, matrix: Matrix) -> Matrix:
        factors_of = self.factors_for(matrix)
        pieces = [Piece(p.samples, partial(_scaled, p.read, factors_of)) for p in matrix.pieces]
        return replace(matrix, pieces=pieces)


def _scaled(read: Callable[[], Block], factors_of: Callable[[Block], np.ndarray]) -> Block:
    block = read()
    if isinstance(block, np.ndarray):
        return block * factors_of(block)[:, None]
    return with_values(block, block.data * np.repeat(factors_of(block), np.diff(block.indptr)))


def _factors(counted: np.ndarray, expected: np.ndarray, block: Block) -> np.ndarray:
    if isinstance(block, np.ndarray):
        known = ~np.isnan(block)
        usual = np.broadcast_to(expected, block.shape).sum(1, where=known)
        depth = block.sum(1, np.float64, where=known & (counted > 0))
    else:
        usual, depth = expected.sum(), block @ counted
    return np.divide(usual, depth, out=np.ones(len(depth)), where=depth > 0).astype(np.float32)
