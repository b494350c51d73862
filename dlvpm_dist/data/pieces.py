"""The passes that preparation makes over a raw view. Each piece is one task."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np
import pandas as pd

from dlvpm_dist.data.feature_summary import FeatureSummary
from dlvpm_dist.data.matrix import Matrix
from dlvpm_dist.data.preprocessing import Preprocessor

Task = Callable[[], Any]
Runner = Callable[[Sequence[Task]], Iterable[Any]]
"""Runs tasks, here or on Ray Data, and yields their results in order."""


def run_in_turn(tasks: Sequence[Task]) -> Iterable[Any]:
    return (task() for task in tasks)


@dataclass(frozen=True)
class PlacedPiece:
    """A piece whose rows know their place in the cohort; -1 for a patient who is left out."""

    read: Callable[[], np.ndarray]
    places: np.ndarray

    def take(self, wanted: np.ndarray, columns: np.ndarray | None = None) -> np.ndarray:
        values = self.read()
        values = values if wanted.all() else values[wanted]
        return values if columns is None else values.take(columns, axis=1)

    def summary(self, n_training: int, log: bool) -> FeatureSummary:
        return FeatureSummary.of(self.take((self.places >= 0) & (self.places < n_training)), log)

    def preprocessed(self, columns: np.ndarray, preprocessor: Preprocessor) -> np.ndarray:
        return preprocessor(self.take(self.places >= 0, columns))


class PlacedView:
    def __init__(self, matrix: Matrix, patients: pd.Index, runner: Runner) -> None:
        self.features, self.runner = matrix.features, runner
        pieces = (PlacedPiece(p.read, patients.get_indexer(p.samples)) for p in matrix.pieces)
        self.pieces = [piece for piece in pieces if (piece.places >= 0).any()]
        self.present = np.zeros(len(patients), bool)
        for piece in self.pieces:
            self.present[piece.places[piece.places >= 0]] = True

    def summary(self, n_training: int, log: bool) -> FeatureSummary:
        tasks = [partial(piece.summary, n_training, log) for piece in self.pieces]
        return reduce(add, self.runner(tasks))

    def raw_rows(self, places: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The values at these sorted places, all of which have the view."""
        masks = [(piece, np.isin(piece.places, places)) for piece in self.pieces]
        masks = [(piece, mask) for piece, mask in masks if mask.any()]
        blocks = self.runner([partial(piece.take, mask, columns) for piece, mask in masks])
        rows = np.empty((len(places), len(columns)), np.float32)
        for (piece, mask), block in zip(masks, blocks, strict=True):
            rows[np.searchsorted(places, piece.places[mask])] = block
        return rows

    def preprocess_into(
        self, values: np.ndarray, columns: np.ndarray, preprocessor: Preprocessor, skip: np.ndarray
    ) -> None:
        """Fill the rows of `values`, but for the places in `skip`."""
        pieces = [
            replace(p, places=np.where(np.isin(p.places, skip), -1, p.places)) for p in self.pieces
        ]
        pieces = [piece for piece in pieces if (piece.places >= 0).any()]
        tasks = [partial(piece.preprocessed, columns, preprocessor) for piece in pieces]
        for piece, block in zip(pieces, self.runner(tasks), strict=True):
            values[piece.places[piece.places >= 0]] = block
