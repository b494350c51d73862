"""What a training function is given, wherever it runs."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from dlvpm_dist.data.cohort import ShardLoader, read_in_turn
from dlvpm_dist.maths.devices import choose_device, in_full_precision
from dlvpm_dist.maths.reducer import Reducer
from dlvpm_dist.training.checkpoint import Checkpoint, State

Record = dict[str, Any]
"""One epoch's measurements, as plain JSON values."""


class Worker(NamedTuple):
    device: torch.device
    reducer: Reducer = Reducer()
    loader: ShardLoader = read_in_turn
    emit: Callable[[Record], None] = lambda record: None
    """Takes a record to the caller's process. It does nothing on all but the first worker."""
    report: Callable[[str | None, Record], None] = lambda saved, record: None
    """Tells Ray Train of an epoch's checkpoint, if one was saved. Every worker calls it."""

    def end_epoch(self, checkpoint: Checkpoint | None, state: State, history: list[Record]) -> None:
        """Save a checkpoint if one is due, and pass on the last record."""
        if checkpoint:
            is_saved = self.reducer.rank == 0 and checkpoint.save_if_due(state, history)
            self.report(checkpoint.location if is_saved else None, history[-1])
        self.emit(history[-1])


def alone_on(device: str) -> Trainer:
    """Make a `Trainer` that works in this process."""

    def train(function: Callable[[Worker], Any], on_record: Callable[[Record], None]) -> Any:
        with in_full_precision():
            return function(Worker(choose_device(device), emit=on_record))

    return train


def once_each(on_record: Callable[[Record], None]) -> Callable[[Record], None]:
    """Pass on each epoch once, though workers that were restarted send their history again."""
    seen: set[tuple[str, int]] = set()

    def pass_on(record: Record) -> None:
        if (point := (record.get("phase", ""), record.get("epoch", -1))) not in seen:
            seen.update([point] if "epoch" in record else [])
            on_record(record)

    return pass_on


Trainer = Callable[[Callable[[Worker], Any], Callable[[Record], None]], Any]
"""Calls a function on one or more workers, hands their records to another, and returns the first
worker's result."""
