"""Streams of Arrow tables, which are read ahead of the work on them, here or on Ray Data."""

import os
import queue
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pyarrow as pa

TableRead = Callable[[], pa.Table]
"""Picklable. Its table must not be empty."""
Change = Callable[[pa.Table], pa.Table]
TableStream = Callable[[Sequence[TableRead], Change], Iterator[pa.Table]]
"""Runs reads, changes their rows in blocks on several CPUs, and yields the blocks in order."""
ROWS_IN_BLOCK = 64
ModelFactory = Callable[[str], Callable[[pa.Table], pa.Table]]
"""Picklable. Builds a model on a device, once in each worker."""
Inferrer = Callable[[Sequence[TableRead], ModelFactory], Iterator[pa.Table]]
"""Runs reads, and yields a model's result for each table, in order."""


def read_ahead[T](items: Iterable[T], count: int = 1) -> Iterator[T]:
    """Yield the items, while a thread makes up to `count` more."""
    made: queue.SimpleQueue[tuple[bool, Any]] = queue.SimpleQueue()
    room, closed = threading.Semaphore(count), threading.Event()

    def make(source: Iterator[T]) -> None:
        try:
            while room.acquire() and not closed.is_set():
                made.put((True, next(source)))
        except BaseException as end:
            made.put((False, end))

    threading.Thread(target=make, args=(iter(items),), daemon=True).start()
    try:
        while (last := made.get())[0]:
            room.release()
            yield last[1]
            del last
        if not isinstance(last[1], StopIteration):
            raise last[1]
    finally:
        closed.set()
        room.release()


def stream_here(reads: Sequence[TableRead], change: Change) -> Iterator[pa.Table]:
    """A `TableStream` on threads."""
    tables = read_in_order(reads)
    blocks = (t.slice(i, ROWS_IN_BLOCK) for t in tables for i in range(0, len(t), ROWS_IN_BLOCK))
    with ThreadPoolExecutor(threads := min(8, os.process_cpu_count() or 1)) as pool:
        yield from pool.map(change, blocks, buffersize=4 * threads)


def read_in_order(reads: Sequence[TableRead]) -> Iterator[pa.Table]:
    tables = (read() for read in reads)
    return read_ahead(tables) if len(reads) > 1 else tables


def infer_here(
    reads: Sequence[TableRead], factory: ModelFactory, device: str = "cpu"
) -> Iterator[pa.Table]:
    return map(factory(device), read_in_order(reads)) if reads else iter(())


def list_column(values: np.ndarray) -> pa.Array:
    """Hold an array as one fixed-size list for each row, without a copy."""
    return pa.FixedSizeListArray.from_arrays(np.ravel(values), int(np.prod(values.shape[1:])))


def whole(column: pa.ChunkedArray) -> pa.Array:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def matrix_of(column: pa.ChunkedArray) -> np.ndarray:
    return whole(column).flatten().to_numpy(zero_copy_only=False).reshape(len(column), -1)
