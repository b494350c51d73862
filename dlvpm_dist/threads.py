"""Sharing NumPy's and Arrow's work among this process's cores. Both release Python's lock."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa

# Beyond this, the threads mostly wait for the lock.
_MOST_THREADS = 4


def n_threads() -> int:
    """Count the threads to use. Arrow follows OMP_NUM_THREADS, which Ray sets for each task."""
    return min(_MOST_THREADS, pa.cpu_count())


def on_threads[Item, Result](work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Apply a function to each item, and give the results in order."""
    if min(len(items), n_threads()) <= 1:
        return [*map(work, items)]
    with ThreadPoolExecutor(n_threads()) as pool:
        return [*pool.map(work, items)]
