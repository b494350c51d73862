"""Reads of stored tiles that run ahead of a worker, each giving one table.

They run as Ray Data tasks, so this module imports no torch.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from dlvpm_dist.slides.shards import TILES_PER_SHARD, SlideRecord, read_tiles, sample_tiles

TableReads = Sequence[Callable[[], Iterable[pa.Table]]]
TableStream = Callable[[TableReads], Iterator[pa.Table]]
"""Runs reads, here or on Ray Data, and yields their tables in order. No table may be empty."""
Slides = Sequence[SlideRecord]
"""Of one patient."""


def stream_in_turn(reads: TableReads) -> Iterator[pa.Table]:
    return (table for read in reads for table in read())


def picked_images(picks: Sequence[tuple[Slides, int]], magnification: int) -> list[pa.Table]:
    """One given tile of each patient."""
    tiles = pa.concat_tables(read_tiles(slides, magnification, [tile]) for slides, tile in picks)
    return [tiles.select(["image"]).combine_chunks()]


def sampled_tiles(
    patients: Sequence[Slides], magnification: int, most: int | None, seed: int
) -> list[pa.Table]:
    samples = (sample_tiles(slides, magnification, most, seed) for slides in patients)
    return [pa.concat_tables(samples).combine_chunks()]


def shard_from(start: int, record: SlideRecord, magnification: int) -> list[pa.Table]:
    rows = np.arange(start, min(start + TILES_PER_SHARD, record.n_tiles(magnification)))
    return [read_tiles([record], magnification, rows)]
