"""One view's raw numbers, which may be too many to hold at once."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pandas as pd

from dlvpm_dist.data.blocks import Block, as_block, dense, stacked, take_columns


@dataclass(frozen=True)
class Piece:
    """Some rows of a matrix. It pickles, so that any worker can read it."""

    samples: Sequence[str]
    read: Callable[[], Block]
    """Its values, among which is no infinity."""


@dataclass(frozen=True)
class Matrix:
    """Samples by features. No sample or feature name occurs twice."""

    features: Sequence[str]
    pieces: Sequence[Piece]
    absent_is_zero: bool = False
    """True for mutation calls: a gene that is not listed is unmutated, not unmeasured."""
    stored_share: float | None = None
    """If the pieces are sparse, the share of cells that they store."""

    @classmethod
    def held(cls, samples: Sequence[str], features: Sequence[str], values: np.ndarray) -> Matrix:
        return cls(features, [Piece(samples, partial(as_block, values))])

    @property
    def samples(self) -> list[str]:
        return [sample for piece in self.pieces for sample in piece.samples]

    @property
    def shape(self) -> tuple[int, int]:
        return sum(len(piece.samples) for piece in self.pieces), len(self.features)

    def blocks(self) -> Iterator[tuple[Sequence[str], np.ndarray]]:
        return ((piece.samples, dense(piece.read())) for piece in self.pieces)

    def read(self) -> Block:
        return stacked([piece.read() for piece in self.pieces])

    def in_memory(self) -> Matrix:
        """A copy that no longer reads its file."""
        pieces = [Piece(p.samples, partial(_same, _contiguous(p.read()))) for p in self.pieces]
        return replace(self, pieces=pieces)

    def without(self, names: Collection[str]) -> Matrix:
        """Leave out some features."""
        kept = np.flatnonzero([name not in names for name in self.features])
        pieces = [Piece(p.samples, partial(_columns, p.read, kept)) for p in self.pieces]
        return replace(self, features=[self.features[i] for i in kept.tolist()], pieces=pieces)

    def to_numpy(self) -> np.ndarray:
        return dense(self.read())

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame(self.to_numpy(), self.samples, list(self.features))


def _contiguous(block: Block) -> Block:
    return np.ascontiguousarray(block) if isinstance(block, np.ndarray) else block


def _columns(read: Callable[[], Block], columns: np.ndarray) -> Block:
    return take_columns(read(), columns)


def _same(block: Block) -> Block:
    return block


@dataclass(frozen=True)
class RawCohort:
    """Views and clinical data in which one sample has one ID throughout."""

    views: dict[str, Matrix]
    clinical: pd.DataFrame | None = None
    """Indexed by sample. Cells are text, or NaN where missing."""
    notes: dict[str, list[str]] = field(default_factory=dict)
    """For each view and for "clinical": how it was understood, and what was dropped and why."""
    patient_column: str | None = None
    """The clinical column that says whose each sample is, if there is one."""

    @property
    def samples(self) -> list[str]:
        return sorted({sample for matrix in self.views.values() for sample in matrix.samples})
