"""What tiling stores for a slide: Parquet shards of tiles, and a record of the outcome."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dlvpm_dist import storage
from dlvpm_dist.data.score_table import open_parquet
from dlvpm_dist.errors import UserError
from dlvpm_dist.slides.sources import SlideSource, seeded

FORMAT_VERSION = 1
TILES_PER_SHARD = 512
# Small row groups let a sample of tiles be read without the rest of the shard.
TILES_PER_ROW_GROUP = 16
RECORD, THUMBNAIL, MASK = "slide.json", "thumbnail.jpg", "mask.jpg"
SCHEMA = pa.schema(
    [
        ("sample", pa.string()),
        ("slide", pa.string()),
        ("tile", pa.int32()),  # its row among the slide's tiles at this magnification
        ("magnification", pa.int32()),
        ("x", pa.int32()),
        ("y", pa.int32()),
        ("extent", pa.int32()),
        ("image", pa.binary()),
    ],
    metadata={"dlvpm_tiles_version": str(FORMAT_VERSION)},
)


class Tile(NamedTuple):
    """A JPEG, with its corner and side in level-0 pixels. Ready tiles have no position."""

    magnification: int
    x: int | None
    y: int | None
    extent: int | None
    image: bytes


class Shard(NamedTuple):
    file: str
    magnification: int
    n_tiles: int


@dataclass(frozen=True)
class SlideRecord:
    """The outcome of tiling one slide."""

    folder: str
    sample: str
    slide: str
    made_from: str
    """A digest of the slide's location, size and time of change, the settings and the seed."""
    status: Literal["done", "blank", "corrupt"]
    reason: str = ""
    shards: list[Shard] = field(default_factory=list)
    mpp: float | None = None
    size: Sequence[int] = ()
    origin: Sequence[int] = (0, 0)
    thumbnail_scale: float | None = None
    """Level-0 pixels per thumbnail pixel. None where there is no thumbnail."""

    def n_tiles(self, magnification: int) -> int:
        return sum(shard.n_tiles for shard in self.shards if shard.magnification == magnification)

    def as_json(self) -> dict[str, Any]:
        content = {"version": FORMAT_VERSION, **asdict(self)}
        del content["folder"]
        return content

    def save(self) -> None:
        storage.write_json(storage.join(self.folder, RECORD), self.as_json())

    @classmethod
    def load(cls, folder: str) -> "SlideRecord":
        return cls.from_json(folder, storage.read_json(storage.join(folder, RECORD)))

    @classmethod
    def from_json(cls, folder: str, content: dict[str, Any]) -> "SlideRecord":
        if content.pop("version", None) != FORMAT_VERSION:
            raise UserError(f"{folder} was tiled by another version of dlvpm-dist. Tile it again.")
        content["shards"] = [Shard(*row) for row in content["shards"]]
        return cls(folder, **content)


def remove_slide(folder: str) -> None:
    """Delete what tiling wrote for a slide, its record first."""
    own = [
        name for name in storage.list_files(folder) if re.fullmatch(r"x\d+-\d{5}\.parquet", name)
    ]
    for name in (RECORD, THUMBNAIL, MASK, *own):
        storage.remove(storage.join(folder, name))


def write_shards(tiles: Iterable[Tile], source: SlideSource, folder: str) -> list[Shard]:
    """Holds at most one shard of each magnification in memory."""
    shards: list[Shard] = []
    waiting: dict[int, list[Tile]] = defaultdict(list)
    written: Counter[int] = Counter()

    def flush(magnification: int) -> None:
        rows = waiting.pop(magnification)
        names = [source.sample] * len(rows), [source.name] * len(rows)
        numbers = written[magnification] * TILES_PER_SHARD + np.arange(len(rows), dtype=np.int32)
        table = pa.table([*names, numbers, *zip(*rows, strict=True)], schema=SCHEMA)
        name = f"x{magnification}-{written[magnification]:05}.parquet"
        with storage.create_file(storage.join(folder, name)) as file:
            pq.write_table(
                table,
                file,
                TILES_PER_ROW_GROUP,
                compression="none",
                use_dictionary=False,
                write_statistics=False,
                write_page_checksum=True,
            )
        written[magnification] += 1
        shards.append(Shard(name, magnification, len(rows)))

    for tile in tiles:
        waiting[tile.magnification].append(tile)
        if len(waiting[tile.magnification]) == TILES_PER_SHARD:
            flush(tile.magnification)
    for magnification in list(waiting):
        flush(magnification)
    return shards


def read_tiles(
    records: Sequence[SlideRecord],
    magnification: int,
    rows: Sequence[int] | np.ndarray | None = None,
) -> pa.Table:
    """These slides' tiles as one table, or only the given rows of it, in the order given."""
    shards = [
        (storage.join(record.folder, shard.file), shard.n_tiles)
        for record in records
        for shard in record.shards
        if shard.magnification == magnification
    ]
    starts = np.cumsum([0, *(count for _, count in shards)])
    wanted, order = np.unique(np.arange(starts[-1]) if rows is None else rows, return_inverse=True)
    if wanted.size and not 0 <= wanted[0] <= wanted[-1] < starts[-1]:
        raise IndexError(f"These slides have {starts[-1]} tiles at x{magnification}.")
    parts = [SCHEMA.empty_table()]
    for (location, count), start in zip(shards, starts, strict=False):
        inside = wanted[(wanted >= start) & (wanted < start + count)] - start
        if inside.size:
            parts.append(_read_rows(location, inside))
    table = pa.concat_tables(parts)
    return table if rows is None else table.take(order)


def _read_rows(location: str, rows: np.ndarray) -> pa.Table:
    groups, position = np.unique(rows // TILES_PER_ROW_GROUP, return_inverse=True)
    with open_parquet(location) as file:
        table = file.read_row_groups(groups.tolist(), use_threads=False)
    return table.take(position * TILES_PER_ROW_GROUP + rows % TILES_PER_ROW_GROUP)


def choose(total: int, most: int | None, *seed: object) -> np.ndarray:
    """At most `most` of `total` positions, ascending."""
    if most is None or most >= total:
        return np.arange(total)
    return np.sort(seeded(*seed).choice(total, most, replace=False))


def sample_of(
    records: Sequence[SlideRecord], magnification: int, count: int | None, seed: int
) -> tuple[list[SlideRecord], np.ndarray]:
    """Choose up to `count` tiles of one patient, evenly from all their slides. Gives the slides in
    the order by which the tiles are numbered."""
    records = sorted(records, key=lambda record: record.slide)
    total = sum(record.n_tiles(magnification) for record in records)
    patient = [record.sample for record in records[:1]]
    return records, choose(total, count, seed, patient, magnification)
