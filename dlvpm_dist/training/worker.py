"""What a training function is given, wherever it runs."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from dlvpm_dist.data.cohort import ShardLoader, read_in_turn
from dlvpm_dist.maths.reducer import Reducer

Record = dict[str, Any]
"""One epoch's measurements, as plain JSON values."""


class Worker(NamedTuple):
    device: torch.device
    reducer: Reducer = Reducer()
    loader: ShardLoader = read_in_turn
    emit: Callable[[Record], None] = lambda record: None
    """Takes a record to the caller's process. It does nothing on all but the first worker."""


Trainer = Callable[[Callable[[Worker], Any], Callable[[Record], None]], Any]
"""Calls a function on one or more workers, hands their records to another, and returns the first
worker's result."""
