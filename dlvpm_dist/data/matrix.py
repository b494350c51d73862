"""One view's raw numbers, which may be too many to hold at once."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class Piece:
    """Some rows of a matrix. It pickles, so that any worker can read it."""

    samples: Sequence[str]
    read: Callable[[], np.ndarray]
    """Returns dense float32 [samples, features], with NaN for a missing cell and no infinity."""


@dataclass(frozen=True)
class Matrix:
    """Samples by features. No sample or feature name occurs twice."""

    features: Sequence[str]
    pieces: Sequence[Piece]
    absent_is_zero: bool = False
    """True for mutation calls: a gene that is not listed is unmutated, not unmeasured."""

    @classmethod
    def held(cls, samples: Sequence[str], features: Sequence[str], values: np.ndarray) -> "Matrix":
        return cls(features, [Piece(samples, partial(np.asarray, values, np.float32))])

    @property
    def samples(self) -> list[str]:
        return [sample for piece in self.pieces for sample in piece.samples]

    @property
    def shape(self) -> tuple[int, int]:
        return sum(len(piece.samples) for piece in self.pieces), len(self.features)

    def blocks(self) -> Iterator[tuple[Sequence[str], np.ndarray]]:
        return ((piece.samples, piece.read()) for piece in self.pieces)

    def to_numpy(self) -> np.ndarray:
        blocks = [piece.read() for piece in self.pieces]
        return blocks[0] if len(blocks) == 1 else np.concatenate(blocks)

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame(self.to_numpy(), self.samples, list(self.features))


@dataclass(frozen=True)
class RawCohort:
    """Views and clinical data in which one patient has one ID throughout."""

    views: dict[str, Matrix]
    clinical: pd.DataFrame | None = None
    """Indexed by patient. Cells are text, or NaN where missing."""
    notes: dict[str, list[str]] = field(default_factory=dict)
    """For each view and for "clinical": how it was understood, and what was dropped and why."""
