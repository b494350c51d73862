"""Preprocessed rows as Parquet files.

A dense view is one column of fixed-size lists. A sparse one has three columns: the deviations,
their features, and in the first row the background. These hold each row's numbers as bytes, which
Parquet reads several times faster than lists of varying length.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from scipy.sparse import csr_array

from dlvpm_dist import storage
from dlvpm_dist.data.rows import Rows
from dlvpm_dist.data.score_table import open_parquet
from dlvpm_dist.data.sparse_view import SparseView, ViewValues
from dlvpm_dist.data.table_streams import list_column, matrix_of, whole


def view_columns(name: str, view: ViewValues) -> dict[str, pa.Array]:
    if not isinstance(view, SparseView):
        return {name: list_column(view)}
    cells = view.deviations
    only_first = np.minimum(np.arange(len(view) + 1), 1) * view.shape[1]
    return {
        name: _bytes_column(cells.indptr, cells.data.astype("<f4", copy=False)),
        f"{name}.features": _bytes_column(cells.indptr, cells.indices.astype("<i4", copy=False)),
        f"{name}.background": _bytes_column(only_first, view.background.astype("<f4", copy=False)),
    }


def _bytes_column(starts: np.ndarray, values: np.ndarray) -> pa.Array:
    buffers = [None, pa.py_buffer(starts.astype(np.int64) * 4), pa.py_buffer(values)]
    return pa.Array.from_buffers(pa.large_binary(), len(starts) - 1, buffers)


def _numbers(column: pa.ChunkedArray, dtype: str) -> np.ndarray:
    """All rows' bytes as one array. It is a copy, since torch objects to read-only memory."""
    cells = whole(column)
    start, stop = np.frombuffer(cells.buffers()[1], np.int64)[
        [cells.offset, cells.offset + len(cells)]
    ]
    return np.frombuffer(cells.buffers()[2][start:stop], dtype).copy()


def view_of(table: pa.Table, name: str) -> ViewValues:
    if f"{name}.features" not in table.column_names:
        return matrix_of(table[name])
    starts = np.append(0, pc.binary_length(table[name]).to_numpy().cumsum() // 4).astype(np.int32)
    cells = _numbers(table[name], "<f4"), _numbers(table[f"{name}.features"], "<i4"), starts
    background = _numbers(table[f"{name}.background"], "<f4")
    return SparseView(csr_array(cells, (len(table), len(background))), background)


def write_shard(location: str, rows: Rows) -> None:
    columns = {"index": pa.array(rows.index), "present": list_column(rows.present)}
    if rows.confounds.shape[1]:
        columns["confounds"] = list_column(rows.confounds)
    for i, view in enumerate(rows.views):
        columns |= view_columns(f"view{i}", view)
    with storage.create_file(location) as file:
        # Standardised floats neither repeat nor compress.
        pq.write_table(
            pa.table(columns),
            file,
            compression="none",
            use_dictionary=False,
            write_statistics=False,
            write_page_checksum=True,
        )


def read_shard_table(location: str) -> pa.Table:
    with open_parquet(location) as file:
        return file.read(use_threads=False)


def rows_of_table(table: pa.Table) -> Rows:
    present = matrix_of(table["present"])
    has_confounds = "confounds" in table.column_names
    return Rows(
        table["index"].to_numpy(),
        [view_of(table, f"view{i}") for i in range(present.shape[1])],
        present,
        matrix_of(table["confounds"]) if has_confounds else np.zeros((len(table), 0), np.float32),
    )


def read_shard(location: str) -> Rows:
    return rows_of_table(read_shard_table(location))
