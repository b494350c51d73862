"""Preprocessed patients, with all their views side by side."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Rows:
    index: np.ndarray  # int64 [rows]: each patient's place in the cohort
    views: list[np.ndarray]  # float32 [rows, features] each; zeros where the view is absent
    present: np.ndarray  # bool [rows, views]
    confounds: np.ndarray  # float32 [rows, columns]

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, rows: slice | np.ndarray) -> "Rows":
        views = [view[rows] for view in self.views]
        return Rows(self.index[rows], views, self.present[rows], self.confounds[rows])

    @classmethod
    def zeros(cls, n_rows: int, widths: Sequence[int], n_confounds: int) -> "Rows":
        return cls(
            np.zeros(n_rows, np.int64),
            [np.zeros((n_rows, width), np.float32) for width in widths],
            np.zeros((n_rows, len(widths)), bool),
            np.zeros((n_rows, n_confounds), np.float32),
        )

    def fill(self, start: int, part: "Rows") -> None:
        """Overwrite the rows from `start` on."""
        for mine, theirs in zip(self.arrays(), part.arrays(), strict=True):
            mine[start : start + len(part)] = theirs

    def arrays(self) -> list[np.ndarray]:
        return [self.index, self.present, self.confounds, *self.views]
