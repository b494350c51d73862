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
    present_on_host: Tensor | None = None
    """So that a step can choose each view's rows without waiting for a GPU."""
    is_own: Tensor | None = None
    """In a worker's share of a step: which rows of the global batch these are. On the host."""

    @classmethod
    def of(cls, rows: Rows, complete: bool, device: torch.device | str = "cpu") -> Batch:
        indices, present, confounds = (
            torch.as_tensor(a, device=device) for a in (rows.index, rows.present, rows.confounds)
        )
        views: list[View] = [
            view if isinstance(view, SparseView) else torch.as_tensor(view, device=device)
            for view in rows.views
        ]
        if complete:
            return cls(indices, views, None, confounds)
        return cls(indices, views, present, confounds, torch.from_numpy(rows.present))

    @classmethod
    def joined(cls, parts: Sequence[Batch]) -> Batch:
        indices, views, present, confounds, on_host, _ = zip(*parts, strict=True)
        return cls(
            torch.cat(indices),
            [_stacked(view) for view in zip(*views, strict=True)],
            None if present[0] is None else torch.cat(present),
            torch.cat(confounds),
            None if on_host[0] is None else torch.cat(on_host),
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

    def rows_with(self, view: int) -> Tensor | None:
        """List the rows that have a view, or give None if all do."""
        if self.present_on_host is None or (has := self.present_on_host[:, view]).all():
            return None
        return self._sent(has.nonzero()[:, 0])

    def take(self, rows: Tensor | slice) -> Batch:
        """Keep some rows, which are listed on the host."""
        sent = rows if isinstance(rows, slice) else self._sent(rows)

        def pick(values: Tensor, own: Tensor | slice = sent) -> Tensor:
            return values[own] if isinstance(own, slice) else values.index_select(0, own)

        def pick_sparse(view: SparseView) -> SparseView:
            return view[rows if isinstance(rows, slice) else rows.numpy()]

        return Batch(
            pick(self.indices),
            [pick(v) if isinstance(v, Tensor) else pick_sparse(v) for v in self.views],
            None if self.present is None else pick(self.present),
            pick(self.confounds),
            None if self.present_on_host is None else pick(self.present_on_host, rows),
        )

    def gathered(self, values: Tensor, reducer: Reducer) -> Tensor:
        """Assemble the global batch's [rows, ...] from each worker's, by one differentiable sum."""
        if reducer.world_size == 1:
            return values
        assert self.is_own is not None
        whole = values.new_zeros(len(self.is_own), *values.shape[1:])
        return reducer.sum(whole.index_copy(0, self._sent(self.is_own.nonzero()[:, 0]), values))

    def _sent(self, on_host: Tensor) -> Tensor:
        return on_host.to(self.indices.device, non_blocking=True)


def _stacked(views: Sequence[View]) -> View:
    if isinstance(views[0], Tensor):
        return torch.cat(cast(list[Tensor], views))
    cells = vstack([cast(SparseView, view).deviations for view in views], format="csr")
    return SparseView(cells, views[0].background)
