"""What tiling stores for a slide: Parquet shards of tiles, and a record of the outcome."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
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
_READS_AT_ONCE = 32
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
    spot: int | None = None
    """If set, this stands for one spot of a section, and its tile has this number. Not stored."""

    def n_tiles(self, magnification: int) -> int:
        count = sum(shard.n_tiles for shard in self.shards if shard.magnification == magnification)
        return count if self.spot is None else min(count, 1)

    def spans(self, magnification: int) -> list[tuple[str, range]]:
        """List the files that hold its tiles, each with their rows."""
        own = [shard for shard in self.shards if shard.magnification == magnification]
        spans = [(shard, range(shard.n_tiles)) for shard in own]
        if own and self.spot is not None:
            number, row = divmod(self.spot, TILES_PER_SHARD)
            spans = [(own[number], range(row, row + 1))]
        return [(storage.join(self.folder, shard.file), rows) for shard, rows in spans]

    def as_json(self) -> dict[str, Any]:
        content = {"version": FORMAT_VERSION, **asdict(self)}
        del content["folder"], content["spot"]
        return content

    def save(self) -> None:
        storage.write_json(storage.join(self.folder, RECORD), self.as_json())

    @classmethod
    def load(cls, folder: str) -> SlideRecord:
        return cls.from_json(folder, storage.read_json(storage.join(folder, RECORD)))

    @classmethod
    def from_json(cls, folder: str, content: dict[str, Any]) -> SlideRecord:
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
        numbers = written[magnification] * TILES_PER_SHARD + np.arange(len(rows), dtype=np.int32)
        samples = [source.spots[n].sample if source.spots else source.sample for n in numbers]
        names = samples, [source.name] * len(rows)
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


Address = tuple[str, int]
"""A tile's file, and its row there."""


def addresses_of(
    records: Sequence[SlideRecord], magnification: int, rows: Sequence[int] | np.ndarray | None
) -> list[Address]:
    """Locate these slides' tiles, or only those of the given numbers, in the order given."""
    spans = [span for record in records for span in record.spans(magnification)]
    starts = np.cumsum([0, *(len(own) for _, own in spans)])
    wanted = np.arange(starts[-1]) if rows is None else np.asarray(rows, int)
    if wanted.size and not 0 <= wanted.min() <= wanted.max() < starts[-1]:
        raise IndexError(f"These slides have {starts[-1]} tiles at x{magnification}.")
    numbers = np.searchsorted(starts, wanted, side="right") - 1
    within = (wanted - starts[numbers]).tolist()
    return [(spans[n][0], spans[n][1][i]) for n, i in zip(numbers.tolist(), within, strict=True)]


def read_tiles(
    records: Sequence[SlideRecord],
    magnification: int,
    rows: Sequence[int] | np.ndarray | None = None,
) -> pa.Table:
    return read_addresses(addresses_of(records, magnification, rows))


def read_addresses(addresses: Sequence[Address]) -> pa.Table:
    """Read tiles in the order given. Each file is opened once, and many are read at a time."""
    positions: dict[str, list[int]] = defaultdict(list)
    for position, (location, _) in enumerate(addresses):
        positions[location].append(position)
    rows = [np.array([addresses[i][1] for i in own]) for own in positions.values()]
    with ThreadPoolExecutor(_READS_AT_ONCE) as pool:
        run = pool.map if any(map(storage.is_uri, positions)) else map
        table = pa.concat_tables([SCHEMA.empty_table(), *run(_read_rows, positions, rows)])
    return table.take(np.argsort([i for own in positions.values() for i in own]).astype(np.int64))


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
