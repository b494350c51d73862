"""Which tiles each training step takes. They follow from the seed alone, on any number of workers.

Tiles are stored in row groups, and a read costs a whole group. So training goes by windows of
steps: a window reads some groups once, and uses all their tiles. Ray Data runs the reads and the
decoding, so this module imports no torch.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from dlvpm_dist import streams
from dlvpm_dist.data.table_streams import TableRead, list_column
from dlvpm_dist.slides.augment import Seeds
from dlvpm_dist.slides.patients import Patients
from dlvpm_dist.slides.shards import TILES_PER_ROW_GROUP, Address, read_addresses


class _Group(NamedTuple):
    """The tiles of one row group that may be used, and whose they are."""

    location: str
    rows: Sequence[int]
    samples: Sequence[int]


class Window(NamedTuple):
    """A worker's share of some steps."""

    counts: list[int]
    """The number of tiles in each step."""
    read: TableRead | None


class TileSchedule:
    """Batches of `batch_size` samples, with `tiles_each` tiles for each.

    A lot is what fills one place of a window: a patient, or a row group of spots. A window holds
    up to `pool` batches of lots, which it deals out anew in each pass.
    """

    def __init__(
        self,
        patients: Patients,
        magnification: int,
        batch_size: int,
        seed: int,
        tiles_each: int = 1,
        pool: int = 1,
    ) -> None:
        self.samples, self.lots = sorted(patients), _lots(patients, magnification)
        self.magnification, self.seed = magnification, seed
        sizes = [len(group.rows) for lot in self.lots for group in lot]
        self.tiles_each = min(tiles_each, math.ceil(sum(sizes) / len(patients)))
        self.batch_size = min(batch_size, sum(sizes) // self.tiles_each)
        self.pool = max(1, min(pool, len(self.lots) // self.batch_size))
        self.passes = math.ceil(np.median(sizes))

    def windows(
        self, steps: range, rank: int, workers: int, beside: np.ndarray | None = None
    ) -> Iterator[Window]:
        """Plan one worker's reads. `beside` [samples, columns] travels with the tiles."""
        length = self.passes * self.pool
        for number in range(steps.start // length, math.ceil(steps.stop / length)):
            own = range(max(steps.start, number * length), min(steps.stop, (number + 1) * length))
            visits = [v for v in self._visits(number, rank, workers) if v[0] in own]
            counts = np.bincount([v[0] - own.start for v in visits], minlength=len(own))
            rows = None if beside is None else beside[[visit[2] for visit in visits]]
            yield Window(counts.tolist(), partial(_read, visits, rows) if visits else None)

    def _visits(self, window: int, rank: int, workers: int) -> list[tuple[int, int, int, Address]]:
        """List (step, place in the batch, sample, tile) for the lots that fall to this worker."""
        stream = [self.seed, streams.TILE_BATCHES, self.magnification, window]
        random, size = np.random.default_rng(stream), self.pool * self.batch_size
        lots = np.resize(random.choice(len(self.lots), min(size, len(self.lots)), False), size)
        deals = [random.permutation(size).tolist() for _ in range(self.passes)]
        visits = []
        for slot in range(rank, size, workers):
            lot, first = int(lots[slot]), slot // len(self.lots) * self.tiles_each
            groups = self.lots[lot]
            order = np.random.default_rng([*stream, lot]).permutation(len(groups))
            # A lot that has several places gives each other groups, and then other tiles.
            for draw in range(first, first + self.tiles_each):
                shift, number = divmod(draw, len(groups))
                group = groups[order[number]]
                rows = np.random.default_rng([*stream, lot, number])
                tiles = np.resize(rows.permutation(len(group.rows)), shift + self.passes)[shift:]
                for turn, tile in enumerate(tiles.tolist()):
                    batch, place = divmod(deals[turn][slot], self.batch_size)
                    step = (window * self.passes + turn) * self.pool + batch
                    visits.append(
                        (step, place, group.samples[tile], (group.location, group.rows[tile]))
                    )
        return sorted(visits, key=lambda visit: visit[:2])


def _lots(patients: Patients, magnification: int) -> list[list[_Group]]:
    lots, spots = [], defaultdict(list)
    for sample, name in enumerate(sorted(patients)):
        spans = [span for record in patients[name] for span in record.spans(magnification)]
        if patients[name][0].spot is not None:
            ((location, (row,)),) = spans
            spots[location, row // TILES_PER_ROW_GROUP].append((row, sample))
            continue
        parts = [
            (location, rows[start : start + TILES_PER_ROW_GROUP])
            for location, rows in spans
            for start in range(0, len(rows), TILES_PER_ROW_GROUP)
        ]
        lots.append([_Group(location, rows, (sample,) * len(rows)) for location, rows in parts])
    return lots + [[_Group(key[0], *zip(*own, strict=True))] for key, own in spots.items()]


def _read(visits: Sequence[tuple[int, int, int, Address]], beside: np.ndarray | None) -> pa.Table:
    *numbers, addresses = zip(*visits, strict=True)
    columns = dict(zip(("step", "place", "sample"), map(np.array, numbers), strict=True))
    if beside is not None:
        columns["beside"] = list_column(beside)
    return pa.table(columns | {"image": read_addresses(addresses)["image"]})


def decoded(
    distort: Callable[[Sequence[bytes], Seeds], np.ndarray], stream: list[int], tiles: pa.Table
) -> pa.Table:
    """Replace `image` by `pixels`, distorted by each tile's step and place in its batch."""
    keys = zip(tiles["step"].to_pylist(), tiles["place"].to_pylist(), strict=True)
    pixels = distort(tiles["image"].to_pylist(), [(*stream, *key) for key in keys])
    pixels = pixels.swapaxes(0, 1) if pixels.ndim == 5 else pixels
    return tiles.drop_columns("image").append_column("pixels", list_column(pixels))
