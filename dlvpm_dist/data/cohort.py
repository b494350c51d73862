"""A prepared cohort: its patients in a seeded order, its fitted preprocessing and its rows."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
import pandas as pd

from dlvpm_dist import storage
from dlvpm_dist.data.confound_coding import ConfoundCoding
from dlvpm_dist.data.preprocessing import Preprocessor
from dlvpm_dist.data.rows import Rows
from dlvpm_dist.data.shards import read_shard

_SHARD_BYTES = 8 * 2**20
_FEWEST_SHARD_ROWS = 32
_FEWEST_SHARDS = 12

ShardLoader = Callable[[Sequence[str]], Iterable[Rows]]
"""Reads shard files, and yields them in the order given."""


def read_in_turn(locations: Sequence[str]) -> Iterable[Rows]:
    return map(read_shard, locations)


@dataclass(frozen=True)
class Layout:
    """Rows run: training patients, of whom the last can serve for validation; then the test."""

    n_inner: int
    n_training: int
    n_patients: int
    widths: tuple[int, ...]
    n_confounds: int
    complete: bool
    """Whether every patient has every view."""
    streaming: bool
    bounds: tuple[int, ...]
    """Shard i holds the rows from `bounds[i]` up to `bounds[i + 1]`."""

    @property
    def inner(self) -> range:
        return range(self.n_inner)

    @property
    def validation(self) -> range:
        return range(self.n_inner, self.n_training)

    @property
    def training(self) -> range:
        return range(self.n_training)

    @property
    def test(self) -> range:
        return range(self.n_training, self.n_patients)

    @property
    def everyone(self) -> range:
        return range(self.n_patients)

    def shards_within(self, rows: range) -> list[int]:
        return [i for i, start in enumerate(self.bounds[:-1]) if start in rows]

    def rows_of(self, shard: int) -> range:
        return range(self.bounds[shard], self.bounds[shard + 1])

    def zeros(self, n_rows: int) -> Rows:
        return Rows.zeros(n_rows, self.widths, self.n_confounds)


def shard_bounds(role_ends: Sequence[int], row_width: int) -> tuple[int, ...]:
    """Equal shards that never straddle two roles, and enough for several workers to share."""
    size = max(_FEWEST_SHARD_ROWS, _SHARD_BYTES // (4 * row_width))
    size = max(1, min(size, -(-role_ends[-1] // _FEWEST_SHARDS)))
    bounds = {0}
    for start, stop in pairwise([0, *role_ends]):
        bounds.update(np.linspace(start, stop, -(-(stop - start) // size) + 1).astype(int).tolist())
    return tuple(sorted(bounds))


@dataclass(frozen=True)
class Shards:
    """Where the rows are: in memory, or in a folder. This is all that a worker is sent."""

    layout: Layout
    held: Rows | None = None
    folder: str = ""

    def location(self, shard: int) -> str:
        return storage.join(self.folder, "shards", f"{shard:06d}.parquet")

    def read(self, shards: Sequence[int], loader: ShardLoader = read_in_turn) -> Iterator[Rows]:
        if self.held is None:
            return iter(loader([self.location(shard) for shard in shards]))
        spans = map(self.layout.rows_of, shards)
        return (self.held[span.start : span.stop] for span in spans)

    def collect(self, shards: Sequence[int], parts: Iterator[Rows]) -> Rows:
        """Join the next `len(shards)` parts, which are those shards."""
        rows = self.layout.zeros(sum(len(self.layout.rows_of(shard)) for shard in shards))
        start = 0
        for _, part in zip(shards, parts, strict=False):
            rows.fill(start, part)
            start += len(part)
        return rows

    def load(self, rows: range) -> Rows:
        """A whole role in memory, such as `layout.training`."""
        if self.held is not None:
            return self.held[rows.start : rows.stop]
        shards = self.layout.shards_within(rows)
        return self.collect(shards, self.read(shards))


@dataclass(frozen=True)
class Cohort:
    patients: list[str]
    preprocessors: dict[str, Preprocessor]
    confounds: ConfoundCoding
    shards: Shards
    sample: Rows
    """A bounded, seeded sample of the training rows; all of them in a small cohort."""
    clinical: pd.DataFrame | None
    account: dict[str, list[str]]
    """By heading: what was read, how it was understood, and what was dropped and why."""
    pretrained: Mapping[str, Mapping[str, np.ndarray]] = field(default_factory=dict)
    """By view: layers that were trained earlier, for its encoder to adopt."""

    @property
    def layout(self) -> Layout:
        return self.shards.layout

    @property
    def views(self) -> list[str]:
        return list(self.preprocessors)
