"""The passes that preparation makes over a raw view. Each piece is one task."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np
import pandas as pd

from dlvpm_dist.data.blocks import Block, dense, stacked, take_columns
from dlvpm_dist.data.counts import Totals
from dlvpm_dist.data.feature_summary import FeatureSummary
from dlvpm_dist.data.matrix import Matrix
from dlvpm_dist.data.preprocessing import Preprocessor
from dlvpm_dist.data.sparse_view import ViewBuilder, ViewValues

Task = Callable[[], Any]
Runner = Callable[[Sequence[Task]], Iterable[Any]]
"""Runs tasks, here or on Ray Data, and yields their results in order."""


def run_in_turn(tasks: Sequence[Task]) -> Iterable[Any]:
    return (task() for task in tasks)


@dataclass(frozen=True)
class Recipe:
    """How a view's raw blocks become its prepared values."""

    columns: np.ndarray
    preprocessor: Preprocessor
    sparse: bool

    def __call__(self, kept_columns: Block) -> ViewValues:
        return (self.preprocessor.sparsely if self.sparse else self.preprocessor)(kept_columns)

    def builder(self, n_rows: int) -> ViewBuilder:
        background = self.preprocessor.background if self.sparse else None
        return ViewBuilder(n_rows, len(self.columns), background)


@dataclass(frozen=True)
class AlignedPiece:
    """Some rows of a piece, which know their indices in the cohort."""

    read: Callable[[], Block]
    wanted: np.ndarray  # bool [rows of the piece]
    indices: np.ndarray  # [wanted rows]

    def where(self, kept: np.ndarray) -> AlignedPiece:
        wanted = self.wanted.copy()
        wanted[self.wanted] = kept
        return AlignedPiece(self.read, wanted, self.indices[kept])

    def values(self, columns: np.ndarray | None = None) -> Block:
        values = self.read()
        values = values if self.wanted.all() else values[self.wanted]
        return values if columns is None else take_columns(values, columns)

    def summary(self, log: bool) -> FeatureSummary:
        return FeatureSummary.of(self.values(), log)

    def totals(self) -> Totals:
        return Totals.of(self.values())

    def prepared(self, recipe: Recipe) -> ViewValues:
        return recipe(self.values(recipe.columns))


@dataclass(frozen=True)
class AlignedView:
    """The rows of a view that belong to the cohort, or to a part of it."""

    pieces: list[AlignedPiece]
    runner: Runner

    @classmethod
    def of(cls, matrix: Matrix, samples: pd.Index, runner: Runner) -> AlignedView:
        pieces = [
            AlignedPiece(p.read, np.ones(len(p.samples), bool), samples.get_indexer(p.samples))
            for p in matrix.pieces
        ]
        return cls(pieces, runner).where(lambda indices: indices >= 0)

    def where(self, keeps: Callable[[np.ndarray], np.ndarray]) -> AlignedView:
        """The rows whose indices pass a test."""
        pieces = (piece.where(keeps(piece.indices)) for piece in self.pieces)
        return AlignedView([piece for piece in pieces if len(piece.indices)], self.runner)

    @property
    def indices(self) -> np.ndarray:
        return np.concatenate([np.zeros(0, np.int64), *(piece.indices for piece in self.pieces)])

    def summary(self, log: bool) -> FeatureSummary:
        return reduce(add, self.runner([partial(piece.summary, log) for piece in self.pieces]))

    def totals(self) -> Totals:
        return Totals.joined(list(self.runner([piece.totals for piece in self.pieces])))

    def values(self, columns: np.ndarray) -> Block:
        """Raw, with the rows in the order of `indices`."""
        return stacked(list(self.runner([partial(p.values, columns) for p in self.pieces])))

    def laid_out(self, columns: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Give raw values with a row for each of these sorted indices, and zeros where absent."""
        values = np.zeros((len(rows), len(columns)), np.float32)
        parts = self.runner([partial(piece.values, columns) for piece in self.pieces])
        for piece, part in zip(self.pieces, parts, strict=True):
            values[np.searchsorted(rows, piece.indices)] = dense(part)
        return values

    def prepare_into(self, builder: ViewBuilder, recipe: Recipe) -> None:
        tasks = [partial(piece.prepared, recipe) for piece in self.pieces]
        for piece, part in zip(self.pieces, self.runner(tasks), strict=True):
            builder.put(piece.indices, part)
