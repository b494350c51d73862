"""Rows of a cohort on the training device."""

from collections.abc import Sequence
from typing import NamedTuple, cast

import torch
from scipy.sparse import vstack
from torch import Tensor

from dlvpm_dist.data.rows import Rows
from dlvpm_dist.data.sparse_view import SparseView
from dlvpm_dist.maths.reducer import Reducer
from dlvpm_dist.models.view_products import View


class Batch(NamedTuple):
    indices: Tensor  # [rows]
    views: list[View]  # [rows, features] each
    present: Tensor | None  # [rows, views]; None in a cohort where no one lacks a view
    confounds: Tensor  # [rows, columns]
    is_own: Tensor | None = None
    """In a worker's share of a step: which rows of the global batch these are."""

    @classmethod
    def of(cls, rows: Rows, complete: bool, device: torch.device | str = "cpu") -> "Batch":
        indices, present, confounds = (
            torch.as_tensor(a, device=device) for a in (rows.index, rows.present, rows.confounds)
        )
        views: list[View] = [
            view if isinstance(view, SparseView) else torch.as_tensor(view, device=device)
            for view in rows.views
        ]
        return cls(indices, views, None if complete else present, confounds)

    @classmethod
    def joined(cls, parts: Sequence["Batch"]) -> "Batch":
        indices, views, present, confounds, _ = zip(*parts, strict=True)
        return cls(
            torch.cat(indices),
            [_stacked(view) for view in zip(*views, strict=True)],
            None if present[0] is None else torch.cat(present),
            torch.cat(confounds),
        )

    @property
    def presence(self) -> Tensor:
        """Mark the views that each row has, as [rows, views], even where no one lacks a view."""
        if self.present is not None:
            return self.present
        return self.indices.new_ones(len(self.indices), len(self.views), dtype=torch.bool)

    @property
    def stacked(self) -> Tensor:
        """Stack views that have been encoded, as [views, rows, columns]."""
        return torch.stack(cast(list[Tensor], self.views))

    def take(self, rows: Tensor | slice) -> "Batch":
        def pick(values: Tensor) -> Tensor:
            return values[rows] if isinstance(rows, slice) else values.index_select(0, rows)

        def pick_sparse(view: SparseView) -> SparseView:
            return view[rows if isinstance(rows, slice) else rows.cpu().numpy()]

        views = [pick(v) if isinstance(v, Tensor) else pick_sparse(v) for v in self.views]
        present = None if self.present is None else pick(self.present)
        return Batch(pick(self.indices), views, present, pick(self.confounds))

    def gathered(self, values: Tensor, reducer: Reducer) -> Tensor:
        """Assemble the global batch's [rows, ...] from each worker's, by one differentiable sum."""
        if reducer.world_size == 1:
            return values
        assert self.is_own is not None
        whole = values.new_zeros(len(self.is_own), *values.shape[1:])
        return reducer.sum(whole.masked_scatter(self.is_own[:, None], values))


def _stacked(views: Sequence[View]) -> View:
    if isinstance(views[0], Tensor):
        return torch.cat(cast(list[Tensor], views))
    cells = vstack([cast(SparseView, view).deviations for view in views], format="csr")
    return SparseView(cells, views[0].background)
