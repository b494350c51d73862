"""A new cohort's view, read by pieces with its columns in a model's order."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from scipy.sparse import issparse

from dlvpm_dist.data.blocks import Block, dense, take_columns
from dlvpm_dist.data.matrix import Matrix, Piece
from dlvpm_dist.data.pieces import Runner
from dlvpm_dist.data.scale_check import ScaleCheck
from dlvpm_dist.data.shards import view_columns
from dlvpm_dist.data.sparse_view import ViewValues
from dlvpm_dist.data.table_streams import list_column

_MOST_IN_SAMPLE = 4000
_MOST_CELLS_IN_SAMPLE = 2**26

type Step[T] = Callable[[Sequence[str], Block], T]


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

    def map[T](self, step: Step[T]) -> Iterable[T]:
        """`step(samples, values)` for each piece, in order."""
        return self.runner(self.reads(step))

    def reads[T](self, step: Step[T]) -> list[Callable[[], T]]:
        """Give `step(samples, values)` of each piece as a task of its own."""
        fill = 0 if self.matrix.absent_is_zero else np.nan
        return [
            partial(_take_step, step, piece, self.columns, fill) for piece in self.matrix.pieces
        ]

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


def _take_step[T](step: Step[T], piece: Piece, columns: np.ndarray, fill: float) -> T:
    values = take_columns(piece.read(), columns.clip(0))
    if (columns < 0).any():
        values = dense(values)
        values[:, columns < 0] = fill
    return step(piece.samples, values)


def scoring_table(read: Callable[[], ViewValues], confounds: np.ndarray | None) -> pa.Table:
    """Lay out a piece's preprocessed values, and any coded confounds, for the model."""
    columns = view_columns("view", read())
    return pa.table(columns | ({} if confounds is None else {"confounds": list_column(confounds)}))


def normalized(
    normalize: Callable[[Block], ViewValues], _: Sequence[str], raw: Block
) -> ViewValues:
    return normalize(raw)


def _survey(check: ScaleCheck, chosen: set[str], samples: Sequence[str], raw: Block) -> Survey:
    known: Any = np.broadcast_to(True, raw.shape) if issparse(raw) else ~np.isnan(raw)
    lowest = float(raw.min() if issparse(raw) else np.fmin.reduce(raw, None, initial=np.inf))
    rows = dense(raw[np.array([name in chosen for name in samples])])
    return Survey(known.any(0), known.sum(1), check.strays(raw), lowest, rows)
