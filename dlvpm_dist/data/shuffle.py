"""Join and shuffle views that do not fit in memory, by way of files.

Each piece is preprocessed and spilled with its rows sorted by their place in the cohort. A run
of shards then needs one contiguous read from each spill. No task holds more than one piece or
one run, and any task can be repeated.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from dlvpm_dist import storage
from dlvpm_dist.data.cohort import Shards
from dlvpm_dist.data.pieces import PlacedPiece, PlacedView, Runner, Task
from dlvpm_dist.data.preprocessing import Preprocessor
from dlvpm_dist.data.shards import write_shard

_SHARDS_IN_RUN = 16


@dataclass(frozen=True)
class _Span:
    """Consecutive rows of a spill."""

    view: int
    location: str
    first_row: int
    places: np.ndarray

    def between(self, start: int, stop: int) -> "_Span":
        low, high = np.searchsorted(self.places, [start, stop])
        return _Span(self.view, self.location, int(low), self.places[low:high])

    def read(self, width: int) -> np.ndarray:
        with storage.open_file(self.location) as file:
            content = file.read_at(len(self.places) * width * 4, self.first_row * width * 4)
        return np.frombuffer(content, np.float32).reshape(-1, width)


def write_shuffled(
    shards: Shards,
    views: Sequence[tuple[PlacedView, np.ndarray, Preprocessor]],
    confounds: np.ndarray,
    runner: Runner,
) -> None:
    """`views` holds each view with the columns that its preprocessor takes."""
    spill_folder = storage.join(shards.folder, "spill")
    spills: list[_Span] = []
    tasks: list[Task] = []
    for i, (view, columns, preprocessor) in enumerate(views):
        for piece in view.pieces:
            location = storage.join(spill_folder, f"{len(spills):06d}.f32")
            spills.append(_Span(i, location, 0, np.sort(piece.places[piece.places >= 0])))
            tasks.append(partial(_spill, piece, columns, preprocessor, location))
    try:
        list(runner(tasks))
        bounds = shards.layout.bounds
        tasks = []
        for first in range(0, len(bounds) - 1, _SHARDS_IN_RUN):
            run = range(first, min(first + _SHARDS_IN_RUN, len(bounds) - 1))
            start, stop = bounds[run.start], bounds[run.stop]
            spans = [span for spill in spills if len((span := spill.between(start, stop)).places)]
            tasks.append(partial(_write_run, shards, run, spans, confounds[start:stop]))
        list(runner(tasks))
    finally:
        storage.remove(spill_folder)


def _spill(
    piece: PlacedPiece, columns: np.ndarray, preprocessor: Preprocessor, location: str
) -> None:
    values = piece.preprocessed(columns, preprocessor)
    with storage.create_file(location) as file:
        file.write(values[np.argsort(piece.places[piece.places >= 0])].data.cast("B"))


def _write_run(shards: Shards, run: range, spans: Sequence[_Span], confounds: np.ndarray) -> None:
    layout = shards.layout
    start = layout.bounds[run.start]
    rows = layout.zeros(len(confounds))
    rows.index[:] = np.arange(start, start + len(rows))
    rows.confounds[:] = confounds
    for span in spans:
        rows.views[span.view][span.places - start] = span.read(layout.widths[span.view])
        rows.present[span.places - start, span.view] = True
    for shard in run:
        own = layout.rows_of(shard)
        write_shard(shards.location(shard), rows[own.start - start : own.stop - start])
