"""A Parquet file's numbers, read a bounded number of rows at a time."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import islice
from typing import IO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from dlvpm_dist import storage
from dlvpm_dist.data.blocks import dense
from dlvpm_dist.data.matrix import Piece
from dlvpm_dist.errors import UserError
from dlvpm_dist.readers.draft import piece_bounds, rows_per_piece
from dlvpm_dist.readers.objects import labels as texts
from dlvpm_dist.readers.text.content import reporting_damage, version
from dlvpm_dist.readers.text.numbers import matrix_value


@lru_cache(maxsize=8)
def _footer(location: str, _version: tuple[int, int]) -> pq.FileMetaData:
    """It grows with the file, so parsing it for every piece would take quadratic time."""
    with storage.open_file(location) as stream:
        return pq.read_metadata(stream)


@contextmanager
def open_parquet(location: str) -> Iterator[pq.ParquetFile]:
    with reporting_damage(location), storage.open_file(location) as stream:
        footer = _footer(location, version(location))
        yield pq.ParquetFile(stream, metadata=footer, buffer_size=1 << 20, pre_buffer=False)


def read_frame(location: str) -> pd.DataFrame:
    with open_parquet(location) as file:
        return file.read().to_pandas()


def is_list_type(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def is_number_type(kind: pa.DataType) -> bool:
    types = pa.types
    checks = types.is_floating, types.is_integer, types.is_boolean, types.is_decimal, types.is_null
    return any(check(kind) for check in checks)


def _floats(column: pa.Array | pa.ChunkedArray) -> np.ndarray:
    if not pa.types.is_floating(column.type):
        column = column.cast(pa.float64(), safe=False)
    return dense(column.to_numpy(zero_copy_only=False))


@dataclass(frozen=True)
class Columns:
    """The columns of one file that hold the numbers."""

    location: str
    names: tuple[str, ...]
    width: int
    is_list: bool

    def values(self, table: pa.Table | pa.RecordBatch) -> np.ndarray:
        if self.is_list:
            return self._lists(table.column(0))
        values = np.empty((table.num_columns, table.num_rows), np.float32)
        for index, column in enumerate(table.columns):
            if is_number_type(column.type):
                values[index] = _floats(column)
            else:  # text that is no number was found when the file was opened
                values[index] = dense([matrix_value(t, None) for t in texts(column.to_pylist())])
        return values.T

    def _lists(self, column: pa.Array | pa.ChunkedArray) -> np.ndarray:
        lengths = pc.list_value_length(column).fill_null(0).to_numpy()
        if len(odd := np.setdiff1d(lengths, [0, self.width])):
            raise UserError(
                f"{self.location}: column '{self.names[0]}' has lists of {self.width:,} numbers "
                f"and of {odd[0]:,}. Every sample needs the same features."
            )
        numbers = _floats(pc.list_flatten(column)).reshape(-1, self.width)
        if lengths.all():
            return numbers
        values = np.full((len(lengths), self.width), np.nan, np.float32)
        values[lengths > 0] = numbers
        return values

    def read_groups(self, groups: Sequence[int]) -> np.ndarray:
        with open_parquet(self.location) as file:
            return self.values(file.read_row_groups(groups, self.names))

    def read_part(self, group: int, height: int, start: int, stop: int) -> np.ndarray:
        spill = _spilled(self, group, version(self.location))
        values = np.empty((self.width, stop - start), np.float32)
        for index, column in enumerate(values):
            os.preadv(spill.fileno(), [column.data], 4 * (index * height + start))
        return values.T


@lru_cache(maxsize=4)
def _spilled(columns: Columns, group: int, _version: tuple[int, int]) -> IO[bytes]:
    """A row group that is larger than a piece, as raw float32 columns in a temporary file.

    Parquet cannot start reading within a row group, and pandas writes a million rows to one. So
    each process decodes such a group once, a little at a time.
    """
    spill = tempfile.TemporaryFile()  # noqa: SIM115 - the cache owns it
    with open_parquet(columns.location) as file:
        height = file.metadata.row_group(group).num_rows
        step = rows_per_piece(height)
        for first in range(0, len(columns.names), step):
            names, done = columns.names[first : first + step], 0
            batch_size = rows_per_piece(columns.width) if columns.is_list else height
            for batch in file.iter_batches(batch_size, [group], names):
                for index, column in enumerate(columns.values(batch).T, first):
                    spill.seek(4 * (index * height + done))
                    spill.write(column.tobytes())
                done += batch.num_rows
    spill.flush()
    return spill


def cut_into_pieces(
    columns: Columns, heights: Sequence[int], rows: Sequence[str]
) -> Iterator[Piece]:
    most, names = rows_per_piece(columns.width), iter(rows)
    groups: list[int] = []
    for group, height in enumerate(heights):
        if height > 1.25 * most:
            for start, stop in piece_bounds(height, columns.width):
                read = partial(columns.read_part, group, height, start, stop)
                yield Piece(list(islice(names, stop - start)), read)
            continue
        groups.append(group)
        size = sum(heights[member] for member in groups)
        if group + 1 == len(heights) or size + heights[group + 1] > most:
            yield Piece(list(islice(names, size)), partial(columns.read_groups, groups))
            groups = []
