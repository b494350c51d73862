"""A new cohort's view, read by pieces with its columns in a model's order."""

import hashlib
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, TypeVar

import numpy as np
from scipy.sparse import issparse

from dlvpm_dist.data.blocks import Block, dense, take_columns
from dlvpm_dist.data.matrix import Matrix, Piece
from dlvpm_dist.data.pieces import Runner
from dlvpm_dist.data.scale_check import ScaleCheck

_MOST_IN_SAMPLE = 4000
_MOST_CELLS_IN_SAMPLE = 2**26
# Each task carries the model with it, so a task takes several pieces.
_MOST_TASKS = 32

T = TypeVar("T")
Step = Callable[[Sequence[str], Block], T]


class Survey(NamedTuple):
    measured: np.ndarray  # bool [features]: whether any sample has a value
    filled: np.ndarray  # [samples]: how many of the features have a value
    strays: np.ndarray  # bool [samples]: whether it is plainly on another scale
    lowest: float
    sample: np.ndarray  # [rows, features]: all samples, or a bounded choice of them


@dataclass(frozen=True)
class NewView:
    matrix: Matrix
    columns: np.ndarray
    """For each of the model's features, its column in the matrix, or -1."""
    runner: Runner

    def map(self, step: Step[T]) -> Iterable[T]:
        """`step(samples, values)` for each piece, in order."""
        pieces, fill = self.matrix.pieces, 0 if self.matrix.absent_is_zero else np.nan
        size = math.ceil(len(pieces) / _MOST_TASKS)
        tasks = [
            partial(_take_steps, step, pieces[start : start + size], self.columns, fill)
            for start in range(0, len(pieces), size)
        ]
        return chain.from_iterable(self.runner(tasks))

    def survey(self, check: ScaleCheck) -> Survey:
        # Chosen by a hash of the ID, so that the order of the rows cannot matter.
        room = int(np.clip(_MOST_CELLS_IN_SAMPLE // len(self.columns), 500, _MOST_IN_SAMPLE))
        chosen = sorted(self.matrix.samples, key=_hashed)[:room]
        indices = {sample: position for position, sample in enumerate(chosen)}
        sample = np.empty((len(chosen), len(self.columns)), np.float32)
        measured, filled, strays, lowest = np.zeros(len(self.columns), bool), [], [], np.inf
        parts = self.map(partial(_survey, check, set(chosen)))
        for piece, part in zip(self.matrix.pieces, parts, strict=True):
            sample[[indices[name] for name in piece.samples if name in indices]] = part.sample
            measured, lowest = measured | part.measured, min(lowest, part.lowest)
            filled.append(part.filled)
            strays.append(part.strays)
        return Survey(measured, np.concatenate(filled), np.concatenate(strays), lowest, sample)


def _hashed(sample: str) -> bytes:
    return hashlib.blake2s(sample.encode()).digest()


def _take_steps(
    step: Step[T], pieces: Sequence[Piece], columns: np.ndarray, fill: float
) -> list[T]:
    results = []
    for piece in pieces:
        values = take_columns(piece.read(), columns.clip(0))
        if (columns < 0).any():
            values = dense(values)
            values[:, columns < 0] = fill
        results.append(step(piece.samples, values))
    return results


def _survey(check: ScaleCheck, chosen: set[str], samples: Sequence[str], raw: Block) -> Survey:
    known: Any = np.broadcast_to(True, raw.shape) if issparse(raw) else ~np.isnan(raw)
    lowest = float(raw.min() if issparse(raw) else np.fmin.reduce(raw, None, initial=np.inf))
    rows = dense(raw[np.array([name in chosen for name in samples])])
    return Survey(known.any(0), known.sum(1), check.strays(raw), lowest, rows)
