"""Reads of stored tiles that run ahead of a worker, each giving one table.

They run as Ray Data tasks, so this module imports no torch.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from dlvpm_dist.data.table_streams import list_column, matrix_of
from dlvpm_dist.slides.images import TILE_SIZE, decode_tiles
from dlvpm_dist.slides.shards import SlideRecord, addresses_of, read_addresses

Slides = Sequence[SlideRecord]
"""Of one patient."""
Picks = Sequence[tuple[Slides, np.ndarray]]
"""Some patients, each with the numbers of some of their tiles."""

TILES_IN_BLOCK = 128


def decoded_tiles(picks: Picks, magnification: int) -> pa.Table:
    """Read tiles, with the column `pixels` in place of `image`."""
    places = (addresses_of(slides, magnification, rows) for slides, rows in picks)
    tiles = read_addresses([address for own in places for address in own])
    pixels = list_column(decode_tiles(tiles["image"].to_pylist()))
    return tiles.drop_columns("image").combine_chunks().append_column("pixels", pixels)


def pixels_of(tiles: pa.Table) -> np.ndarray:
    return matrix_of(tiles["pixels"]).reshape(-1, TILE_SIZE, TILE_SIZE, 3)


def in_blocks(picks: Picks) -> list[Picks]:
    """Cut and join picks into blocks of at most `TILES_IN_BLOCK` tiles."""
    blocks: list[list[tuple[Slides, np.ndarray]]] = []
    room = 0
    for slides, rows in picks:
        while len(rows):
            if not room:
                blocks.append([])
                room = TILES_IN_BLOCK
            taken, rows = rows[:room], rows[room:]
            blocks[-1].append((slides, taken))
            room -= len(taken)
    return [*blocks]
