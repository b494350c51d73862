"""Join and shuffle views that do not fit in memory, by way of files.

Each piece is preprocessed and spilled with its rows sorted by their position in the cohort. A run
of shards then needs one contiguous read from each spill. No task holds more than one piece or
one run, and any task can be repeated.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.sparse import csr_array

from dlvpm_dist import storage
from dlvpm_dist.data.cohort import Shards
from dlvpm_dist.data.pieces import AlignedPiece, AlignedView, Recipe, Runner
from dlvpm_dist.data.rows import Rows
from dlvpm_dist.data.shards import write_shard
from dlvpm_dist.data.sparse_view import SparseView, ViewBuilder, ViewValues

_SHARDS_IN_RUN = 16
_SPARSE_CELL = np.dtype([("feature", np.int32), ("value", np.float32)])


@dataclass(frozen=True)
class _Span:
    """Consecutive rows of a spill."""

    view: int
    location: str
    indices: np.ndarray
    starts: np.ndarray  # [rows + 1]: the cells of the spill that come before each row

    def between(self, start: int, stop: int) -> _Span:
        low, high = np.searchsorted(self.indices, [start, stop])
        return _Span(self.view, self.location, self.indices[low:high], self.starts[low : high + 1])

    def read(self, width: int, background: np.ndarray | None) -> ViewValues:
        cell: np.dtype = np.dtype(np.float32) if background is None else _SPARSE_CELL
        first, last = self.starts[[0, -1]].tolist()
        with storage.open_file(self.location) as file:
            content = file.read_at((last - first) * cell.itemsize, first * cell.itemsize)
        cells, shape = np.frombuffer(content, cell), (len(self.indices), width)
        if background is None:
            return cells.reshape(shape)
        parts = cells["value"], cells["feature"], self.starts - first
        return SparseView(csr_array(parts, shape), background)


def write_shuffled(
    shards: Shards,
    views: Sequence[tuple[AlignedView, Recipe]],
    confounds: np.ndarray,
    runner: Runner,
) -> None:
    """Write a streamed cohort's shards from its raw views."""
    spill_folder = storage.join(shards.folder, "spill")
    tasks = [
        partial(_spill, i, piece, recipe, storage.join(spill_folder, f"{i}-{number:06d}.bin"))
        for i, (view, recipe) in enumerate(views)
        for number, piece in enumerate(view.pieces)
    ]
    try:
        spills, bounds, runs = list(runner(tasks)), shards.layout.bounds, []
        for first in range(0, len(bounds) - 1, _SHARDS_IN_RUN):
            run = range(first, min(first + _SHARDS_IN_RUN, len(bounds) - 1))
            start, stop = bounds[run.start], bounds[run.stop]
            spans = [span for spill in spills if len((span := spill.between(start, stop)).indices)]
            runs.append(partial(_write_run, shards, run, spans, confounds[start:stop]))
        list(runner(runs))
    finally:
        storage.remove(spill_folder)


def _spill(view: int, piece: AlignedPiece, recipe: Recipe, location: str) -> _Span:
    values = piece.prepared(recipe)[np.argsort(piece.indices)]
    if isinstance(values, SparseView):
        cells, starts = np.empty(values.deviations.nnz, _SPARSE_CELL), values.deviations.indptr
        cells["feature"], cells["value"] = values.deviations.indices, values.deviations.data
    else:
        cells, starts = values.ravel(), np.arange(len(values) + 1) * values.shape[1]
    with storage.create_file(location) as file:
        file.write(cells.view(np.uint8).data)
    return _Span(view, location, np.sort(piece.indices), starts)


def _write_run(shards: Shards, run: range, spans: Sequence[_Span], confounds: np.ndarray) -> None:
    layout, n_rows = shards.layout, len(confounds)
    start = layout.bounds[run.start]
    builders: list[ViewBuilder] = shards.builders(n_rows)
    present = np.zeros((n_rows, len(builders)), bool)
    for span in spans:
        builder = builders[span.view]
        builder.put(span.indices - start, span.read(builder.shape[1], builder.background))
        present[span.indices - start, span.view] = True
    views = [builder.build() for builder in builders]
    rows = Rows(np.arange(start, start + n_rows), views, present, confounds)
    for shard in run:
        own = layout.rows_of(shard)
        write_shard(shards.location(shard), rows[own.start - start : own.stop - start])
