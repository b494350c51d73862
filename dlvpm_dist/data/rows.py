"""Preprocessed samples, with all their views side by side."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dlvpm_dist.data.blocks import dense
from dlvpm_dist.data.sparse_view import ViewValues


@dataclass(frozen=True)
class Rows:
    index: np.ndarray  # int64 [rows]: each sample's position in the cohort
    views: list[ViewValues]  # float32 [rows, features] each; meaningless where the view is absent
    present: np.ndarray  # bool [rows, views]
    confounds: np.ndarray  # float32 [rows, columns]

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, rows: slice | np.ndarray) -> Rows:
        views = [view[rows] for view in self.views]
        return Rows(self.index[rows], views, self.present[rows], self.confounds[rows])

    def before(self, position: int) -> Rows:
        """The rows that come before this position in the cohort."""
        return self[: int(np.searchsorted(self.index, position))]

    @property
    def dense_views(self) -> list[np.ndarray]:
        return [dense(view) for view in self.views]

    def writable(self) -> Rows:
        """With a copy of any array in Arrow's read-only memory, which torch objects to."""

        def own(array: Any) -> Any:
            return np.require(array, requirements="W") if isinstance(array, np.ndarray) else array

        return Rows(
            own(self.index), [*map(own, self.views)], own(self.present), own(self.confounds)
        )

    def densified(self) -> Rows:
        return replace(self, views=[*self.dense_views])
