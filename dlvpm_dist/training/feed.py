"""A worker's share of each global batch.

The batches follow from the seed and the epoch alone, and each worker contributes the rows that
it has. So the model is the same on any number of workers.
"""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain, islice

import numpy as np
import torch

from dlvpm_dist import streams
from dlvpm_dist.data.cohort import ShardLoader, Shards, read_in_turn
from dlvpm_dist.data.table_streams import read_ahead
from dlvpm_dist.maths.reducer import Reducer
from dlvpm_dist.models.batch import Batch

# A shard is a random sample of the cohort, so mixing this many at a time is as good as all.
_SHARDS_IN_WINDOW = 24
_MOST_BYTES_KEPT = 384 * 2**20

Change = Callable[[int, Batch], Batch]
"""From a shard's number and its rows, to the same rows with other views."""


class Feed:
    def __init__(
        self,
        shards: Shards,
        reducer: Reducer,
        device: torch.device,
        seed: int,
        loader: ShardLoader = read_in_turn,
    ) -> None:
        self.shards, self.layout, self.loader = shards, shards.layout, loader
        self.reducer, self.device, self.seed = reducer, device, seed
        self._change: Change = lambda shard, batch: batch
        self._held: Batch | None = None
        if not self.layout.streaming:
            own = self._own(self.layout.shards_within(self.layout.everyone))
            rows = shards.held
            if rows is None or reducer.world_size > 1:
                rows = shards.collect(own, shards.read(own))
            self._hold(Batch.of(rows.writable(), self.layout.complete, device))

    def mapped(self, change: Change, rows: range, row_bytes: int) -> Feed:
        """Make a feed of these rows once changed. It keeps them if the cohort is held, or if at
        `row_bytes` each they are small enough, and otherwise changes them as they stream."""
        feed = copy.copy(self)
        fits = len(rows) * row_bytes <= _MOST_BYTES_KEPT * self.reducer.world_size
        if self._held is not None or fits:
            parts = [change(shard, batch) for shard, batch in self.chunks(rows)]
            feed._hold(Batch.joined(parts or [change(0, self.empty())]))
        else:
            feed._change = change
        return feed

    def batches(self, rows: range, batch_size: int, epoch: int) -> Iterator[Batch]:
        """Yield each row once, in nearly equal global batches of at most `batch_size`."""
        return self.epochs(rows, batch_size, range(epoch, epoch + 1))(epoch)

    def epochs(self, rows: range, batch_size: int, run: range) -> Callable[[int], Iterator[Batch]]:
        """Give `batches` for each of these epochs, which must be asked for in turn. A streamed
        cohort's next window is read meanwhile, even if it belongs to the next epoch."""
        windows: Iterator[tuple[np.ndarray, Batch, bool]]
        windows = chain.from_iterable(map(partial(self._windows, rows, batch_size), run))
        windows = windows if self._held is not None else read_ahead(windows)

        def batches_of(epoch: int) -> Iterator[Batch]:
            for indices, own, is_last in windows:
                yield from self._cut(indices, batch_size, own)
                if is_last:
                    return
                del own

        return batches_of

    def _windows(
        self, rows: range, batch_size: int, epoch: int
    ) -> Iterator[tuple[np.ndarray, Batch, bool]]:
        """Yield each window's shuffled rows, this worker's share, and whether it ends the epoch."""
        random = np.random.default_rng([self.seed, streams.BATCHES, epoch])
        shards = self.layout.shards_within(rows)
        windows = [shards]
        if self.layout.streaming:
            size = max(_SHARDS_IN_WINDOW, math.ceil(2 * batch_size / len(self.layout.rows_of(0))))
            parts = np.array_split(random.permutation(shards), math.ceil(len(shards) / size))
            windows = [sorted(part.tolist()) for part in parts]
        streamed = self._streamed([shard for window in windows for shard in self._own(window)])
        for window in windows:
            indices = np.concatenate([np.array(self.layout.rows_of(shard)) for shard in window])
            own = self._held
            if own is None:
                own = Batch.joined([*islice(streamed, len(self._own(window)))] or [self.empty()])
            yield random.permutation(indices), own, window is windows[-1]
            del own

    def chunks(self, rows: range) -> Iterator[tuple[int, Batch]]:
        """Yield this worker's shards in the range, by number. Some workers may get fewer."""
        own = self._own(self.layout.shards_within(rows))
        if self._held is None:
            yield from zip(own, self._streamed(own), strict=True)
            return
        for shard in own:
            span = self.layout.rows_of(shard)
            start, stop = np.searchsorted(self._held_indices, [span.start, span.stop]).tolist()
            yield shard, self._held.take(slice(start, stop))

    def empty(self) -> Batch:
        """Make a batch of no rows, for a worker that has none and must still join in a sum."""
        if self._held is not None:
            return self._held.take(slice(0))
        rows = self.shards.joined([], 0)
        return self._change(0, Batch.of(rows, self.layout.complete, self.device))

    def _hold(self, batch: Batch) -> None:
        self._held, self._held_indices = batch, batch.indices.cpu().numpy()

    def _own(self, shards: Sequence[int]) -> list[int]:
        return [shard for shard in shards if shard % self.reducer.world_size == self.reducer.rank]

    def _streamed(self, shards: Sequence[int]) -> Iterator[Batch]:
        for shard, rows in zip(shards, self.shards.read(shards, self.loader), strict=True):
            yield self._change(shard, Batch.of(rows.writable(), self.layout.complete, self.device))

    def _cut(self, indices: np.ndarray, batch_size: int, own: Batch) -> Iterator[Batch]:
        own_indices = own.indices.cpu().numpy()
        rows = np.searchsorted(own_indices, indices)
        is_own = np.append(own_indices, -1)[rows] == indices
        for batch in np.array_split(np.arange(len(indices)), math.ceil(len(indices) / batch_size)):
            share = own.take(torch.from_numpy(rows[batch][is_own[batch]]))
            yield share._replace(is_own=torch.from_numpy(is_own[batch]))
