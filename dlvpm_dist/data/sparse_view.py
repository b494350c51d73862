"""A preprocessed view whose raw values are mostly zero, in memory that follows the others."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array


@dataclass(frozen=True)
class SparseView:
    """[rows, features], equal to `deviations + background`.

    Preprocessing maps all the zeros of a feature to one value, which is its background.
    """

    deviations: csr_array
    background: np.ndarray  # float32 [features]

    @property
    def shape(self) -> tuple[int, int]:
        return self.deviations.shape

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice | np.ndarray) -> SparseView:
        return SparseView(self.deviations[rows], self.background)

    def __matmul__(self, weights: np.ndarray) -> np.ndarray:
        return self.deviations @ weights + self.background @ weights

    def take(self, columns: np.ndarray, axis: int) -> SparseView:
        assert axis == 1
        return SparseView(self.deviations[:, columns], self.background[columns])

    def toarray(self) -> np.ndarray:
        values = self.deviations.toarray()
        values += self.background
        return values


type ViewValues = np.ndarray | SparseView


def column_means(view: ViewValues) -> np.ndarray:
    if isinstance(view, SparseView):
        return view.deviations.mean(0) + view.background
    return view.mean(0)


class ViewBuilder:
    """Collects a view's rows in any order. Rows that never come are zeros, or the background."""

    def __init__(self, n_rows: int, width: int, background: np.ndarray | None) -> None:
        """With a background, the parts and the result are sparse."""
        self.shape, self.background = (n_rows, width), background
        self.values = np.zeros(self.shape if background is None else 0, np.float32)
        self.parts: list[tuple[np.ndarray, csr_array]] = []

    def put(self, rows: np.ndarray, part: ViewValues) -> None:
        if isinstance(part, SparseView):
            self.parts.append((rows, part.deviations))
        else:
            self.values[rows] = part

    def build(self) -> ViewValues:
        if self.background is None:
            return self.values
        starts = np.zeros(self.shape[0] + 1, np.int64)
        for rows, part in self.parts:
            starts[rows + 1] = np.diff(part.indptr)
        starts = starts.cumsum()
        index_type = np.int32 if starts[-1] < 2**31 else np.int64
        columns, values = np.empty(starts[-1], index_type), np.empty(starts[-1], np.float32)
        while self.parts:  # Each part is freed once copied, so the view is never held twice.
            rows, part = self.parts.pop()
            shifts = np.repeat(starts[rows] - part.indptr[:-1], np.diff(part.indptr))
            cells = np.arange(part.nnz) + shifts
            columns[cells], values[cells] = part.indices, part.data
        deviations = csr_array((values, columns, starts.astype(index_type)), self.shape)
        return SparseView(deviations, self.background)
