"""A worker's share of each global batch.

The batches follow from the seed and the epoch alone, and each worker contributes the rows that
it has. So the model is the same on any number of workers, held in memory or streamed.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from dlvpm_dist.data.cohort import ShardLoader, Shards, read_in_turn
from dlvpm_dist.maths.reducer import Reducer
from dlvpm_dist.models.batch import Batch

# A shard is a random sample of patients, so mixing this many at a time is as good as all.
_SHARDS_IN_WINDOW = 24
_CELLS_IN_CHUNK = 2**24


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
        self.held = None
        if not self.layout.streaming:
            own = self._own(self.layout.shards_within(self.layout.everyone))
            whole = shards.held and reducer.world_size == 1 and shards.held.views[0].flags.writeable
            rows = shards.held if whole else shards.collect(own, shards.read(own, loader))
            assert rows is not None
            self.held = (rows.index, Batch.of(rows, self.layout.complete, device))

    def batches(self, rows: range, batch_size: int, epoch: int) -> Iterator[Batch]:
        """Each row once, in nearly equal global batches of at most `batch_size`."""
        random = np.random.default_rng([self.seed, 6, epoch])
        if self.held:
            yield from self._cut(random.permutation(rows.stop), batch_size, *self.held)
            return
        order = random.permutation(self.layout.shards_within(rows))
        at_once = max(_SHARDS_IN_WINDOW, -(-2 * batch_size // len(self.layout.rows_of(0))))
        windows = [sorted(w.tolist()) for w in np.array_split(order, -(-len(order) // at_once))]
        parts = self.shards.read([s for window in windows for s in self._own(window)], self.loader)
        for window in windows:
            places = np.concatenate([np.array(self.layout.rows_of(shard)) for shard in window])
            own = self.shards.collect(self._own(window), parts)
            batch = Batch.of(own, self.layout.complete, self.device)
            yield from self._cut(random.permutation(places), batch_size, own.index, batch)
            del own, batch

    def chunks(self, rows: range) -> Iterator[Batch]:
        """This worker's rows in the range. Workers may get different numbers of chunks."""
        if self.held:
            index, batch = self.held
            start, stop = np.searchsorted(index, [rows.start, rows.stop]).tolist()
            size = min(8192, max(1, _CELLS_IN_CHUNK // sum(self.layout.widths)))
            for first in range(start, stop, size):
                yield batch.take(slice(first, min(first + size, stop)))
            return
        own = self._own(self.layout.shards_within(rows))
        parts = self.shards.read(own, self.loader)
        for shard in own:
            yield Batch.of(self.shards.collect([shard], parts), self.layout.complete, self.device)

    def _own(self, shards: Sequence[int]) -> Sequence[int]:
        return shards[self.reducer.rank :: self.reducer.world_size]

    def _cut(
        self, places: np.ndarray, batch_size: int, own_places: np.ndarray, own: Batch
    ) -> Iterator[Batch]:
        rows = np.searchsorted(own_places, places)
        is_own = np.append(own_places, -1)[rows] == places
        for batch in np.array_split(np.arange(len(places)), -(-len(places) // batch_size)):
            yield own.take(torch.from_numpy(rows[batch][is_own[batch]]).to(self.device))
