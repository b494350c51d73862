"""Rows of a cohort as tensors on the training device."""

from typing import NamedTuple

import torch
from torch import Tensor

from dlvpm_dist.data.rows import Rows


class Batch(NamedTuple):
    places: Tensor  # [rows]
    views: list[Tensor]  # [rows, features] each
    present: Tensor | None  # [rows, views]; None in a cohort where no one lacks a view
    confounds: Tensor  # [rows, columns]

    @classmethod
    def of(cls, rows: Rows, complete: bool, device: torch.device | str = "cpu") -> "Batch":
        places, present, confounds, *views = (
            torch.as_tensor(a, device=device) for a in rows.arrays()
        )
        return cls(places, views, None if complete else present, confounds)

    def take(self, rows: Tensor | slice) -> "Batch":
        def pick(values: Tensor) -> Tensor:
            return values[rows] if isinstance(rows, slice) else values.index_select(0, rows)

        present = None if self.present is None else pick(self.present)
        return Batch(pick(self.places), [*map(pick, self.views)], present, pick(self.confounds))
