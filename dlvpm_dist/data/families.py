"""Samples that are not independent: those entered twice, and those of one patient."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import pairwise

import numpy as np
import pandas as pd
from pydantic import BaseModel
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from dlvpm_dist.data.blocks import Block, with_values
from dlvpm_dist.data.matrix import RawCohort
from dlvpm_dist.data.pieces import Runner

_MOST_COLUMNS_HASHED = 2048
# Rows with less to them, such as one mutation, are often the same by chance.
_FEWEST_UNUSUAL, _FEWEST_FRACTIONS = 20, 3
_ROWS_SEEN, _ROWS_COMPARED, _MOST_LEVELS = 200, 32, 10
# More identical rows than this are a placeholder for an absent view.
_MOST_ALIKE = 10
_FEWEST_PATIENTS = 10

Pairs = list[tuple[str, str]]


class Families(BaseModel, frozen=True):
    """Each family stays on one side of every split."""

    first: dict[str, str] = {}
    """For each sample that is not the first of its family, that first one."""
    copies: list[str] = []
    """The samples that repeat an earlier one's values. No held-out figure counts them again."""

    @classmethod
    def of(cls, identical: Pairs, of_one_patient: Pairs) -> Families:
        return cls(first=_firsts(identical + of_one_patient), copies=sorted(_firsts(identical)))

    def members(self, samples: Iterable[str]) -> dict[str, list[str]]:
        """Group samples by family, under the first of each that is among them."""
        groups: dict[str, list[str]] = {}
        for sample in samples:
            groups.setdefault(self.first.get(sample, sample), []).append(sample)
        return {group[0]: group for group in groups.values()}


def identical_pairs(raw: RawCohort, samples: Sequence[str], runner: Runner) -> Pairs:
    """Link the samples that have the very same values in some view."""
    pairs = []
    for matrix in raw.views.values():
        parts = runner([partial(_row_hashes, piece.read) for piece in matrix.pieces])
        hashes = pd.Series(np.concatenate(list(parts)), matrix.samples)
        hashes = hashes[(hashes != 0) & hashes.index.isin(samples)]
        pairs += _linked(hashes[hashes.duplicated(keep=False)], _MOST_ALIKE)
    return pairs


def pairs_of_one_patient(patient_of: pd.Series) -> Pairs:
    """Link each patient's samples, unless the patients are too few to split by."""
    enough = patient_of.nunique() >= _FEWEST_PATIENTS
    return _linked(patient_of[patient_of.duplicated(keep=False)], len(patient_of)) if enough else []


def _linked(labels: pd.Series, most: int) -> Pairs:
    groups = labels.groupby(labels).groups.values()
    return [pair for group in groups if len(group) <= most for pair in pairwise(group)]


def _firsts(pairs: Pairs) -> dict[str, str]:
    """Give the first sample, by name, of each linked group, for all its other members."""
    if not pairs:
        return {}
    codes, names = pd.factorize(np.array(pairs, object).ravel(), sort=True)
    graph = coo_array((np.ones(len(pairs)), (codes[::2], codes[1::2])), (len(names),) * 2)
    groups = connected_components(graph, directed=False)[1]
    firsts = names[np.unique(groups, return_index=True)[1][groups]]
    return {name: first for name, first in zip(names, firsts, strict=True) if name != first}


def _row_hashes(read: Callable[[], Block]) -> np.ndarray:
    """Hash each row's bits, or give 0 for one with too little to it."""
    block = read()
    if isinstance(block, np.ndarray):
        block = np.nan_to_num(block[:, :: block.shape[1] // _MOST_COLUMNS_HASHED + 1]) + 0
        # Once standardised, a gene that is not mutated is neither 0 nor a whole number.
        n_levels = 1 + (np.diff(np.sort(block[:_ROWS_SEEN], axis=0), axis=0) != 0).sum(0)
        is_continuous = n_levels > min(_MOST_LEVELS, len(block[:_ROWS_SEEN]) // 2)
        unusual = ((block != 0) & is_continuous).sum(1) + _unusual_calls(block[:, ~is_continuous])
        fractions = ((block != np.rint(block)) & is_continuous).sum(1)
        bits = block.view(np.uint32).astype(np.uint64)
    else:
        unusual = with_values(block, block.data != 0).sum(1)
        fractions = with_values(block, block.data != np.rint(block.data)).sum(1)
        bits = with_values(block, block.data.view(np.uint32).astype(np.uint64))
    weights = np.random.default_rng(0).integers(2**63, size=block.shape[1], dtype=np.uint64)
    return (bits @ weights) * ((unusual >= _FEWEST_UNUSUAL) | (fractions >= _FEWEST_FRACTIONS))


def _unusual_calls(calls: np.ndarray) -> np.ndarray:
    """Count the cells in which each row differs from the usual row, or from a nearer one.

    A batch that was scaled by itself has a usual row of its own.
    """
    first = np.sort(calls[:_ROWS_SEEN], axis=0)
    fewest = (calls != first[len(first) // 2]).sum(1)
    for other in calls[:: len(calls) // _ROWS_COMPARED + 1]:
        count = (calls != other).sum(1)
        np.minimum(fewest, count, out=fewest, where=count > 0)
    return fewest
