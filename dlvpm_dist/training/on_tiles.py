"""Training any objective on a stream of tiles, which are read and decoded ahead of it."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from dlvpm_dist import streams
from dlvpm_dist.data.table_streams import TableStream, matrix_of, read_ahead, stream_here
from dlvpm_dist.maths.reducer import Reducer
from dlvpm_dist.models.objective import Objective
from dlvpm_dist.slides.augment import Seeds
from dlvpm_dist.slides.tile_schedule import TileSchedule, decoded
from dlvpm_dist.training.checkpoint import Checkpoint
from dlvpm_dist.training.loop import Loop, Schedule
from dlvpm_dist.training.worker import Record, Worker

STEPS_IN_EPOCH = 16
"""Tiles are too many for a pass over them all, so an epoch is only the span of one record."""
_STEPS_IN_STREAM = 1024

Tiles = dict[str, torch.Tensor]
"""A worker's share of a step, by column, on the host. It is empty if the worker has no tile."""


@dataclass(frozen=True)
class TileFeed:
    schedule: TileSchedule
    distort: Callable[[Sequence[bytes], Seeds], np.ndarray]
    stream: TableStream = stream_here
    beside: np.ndarray | None = None
    """[samples, columns]: what is streamed beside each sample's tiles."""

    def batches(self, steps: range, reducer: Reducer) -> Iterator[Tiles]:
        schedule = self.schedule
        seeds = [schedule.seed, streams.DISTORTIONS, schedule.magnification]
        for start in steps[::_STEPS_IN_STREAM]:
            some = range(start, min(steps.stop, start + _STEPS_IN_STREAM))
            windows = list(schedule.windows(some, reducer.rank, reducer.world_size, self.beside))
            reads = [window.read for window in windows if window.read]
            blocks = self.stream(reads, partial(decoded, self.distort, seeds))
            counts = [count for window in windows for count in window.counts]
            yield from read_ahead(_recut(blocks, counts))


def _recut(blocks: Iterator[pa.Table], counts: Sequence[int]) -> Iterator[Tiles]:
    held = pa.table({})
    for count in counts:
        parts = []
        while count:
            held = held if len(held) else next(blocks)
            parts.append(held.slice(0, count))
            held, count = held.slice(len(parts[-1])), count - len(parts[-1])
        names = parts[0].column_names if parts else []
        yield {n: torch.from_numpy(np.concatenate([_array(p[n]) for p in parts])) for n in names}


def _array(column: pa.ChunkedArray) -> np.ndarray:
    return matrix_of(column) if pa.types.is_nested(column.type) else column.to_numpy()


def train_on_tiles(
    objective: Objective,
    feed: TileFeed,
    as_batch: Callable[[Tiles], Any],
    steps: int,
    rates: tuple[float, float],
    phase: str,
    worker: Worker,
    checkpoint: Checkpoint | None,
) -> list[Record]:
    """Train for some steps, at a rate and with its decay, and give each epoch's record."""
    epochs = math.ceil(steps / STEPS_IN_EPOCH)
    # Adam's first steps move every weight by the full rate, which a pretrained network cannot bear.
    schedule = Schedule(epochs, *rates, warm_up=STEPS_IN_EPOCH)
    loop = Loop(objective, schedule, worker.reducer, feed.schedule.seed)
    state, history = (checkpoint.load() if checkpoint else None) or ({}, [])
    if state:
        loop.restore(state)
    del state
    for record in history:
        worker.emit(record)
    batches = map(as_batch, feed.batches(range(done := loop.steps, steps), worker.reducer))
    for result in loop.run(lambda epoch: islice(batches, STEPS_IN_EPOCH), epochs):
        tiles = (loop.steps - done) * feed.schedule.batch_size * feed.schedule.tiles_each
        speed, done = {"tiles_per_second": tiles / result.seconds}, loop.steps
        history.append({"phase": phase, "epochs": epochs, **result._asdict(), **speed})
        worker.end_epoch(checkpoint, loop.state, history)
    return history
