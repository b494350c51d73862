"""Preprocessed rows as Parquet files.

A dense view is one column of fixed-size lists. A sparse one has three columns of lists: the
deviations, their features, and in the first row the background.
"""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from scipy.sparse import csr_array

from dlvpm_dist import storage
from dlvpm_dist.data.rows import Rows
from dlvpm_dist.data.sparse_view import SparseView, ViewValues
from dlvpm_dist.errors import UserError


def _list_column(values: np.ndarray) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(np.ravel(values), values.shape[1])


def _view_columns(name: str, view: ViewValues) -> dict[str, pa.Array]:
    if not isinstance(view, SparseView):
        return {name: _list_column(view)}
    cells, lists = view.deviations, pa.LargeListArray.from_arrays
    only_first = np.minimum(np.arange(len(view) + 1), 1) * view.shape[1]
    return {
        name: lists(cells.indptr, cells.data),
        f"{name}.features": lists(cells.indptr, cells.indices.astype(np.int32, copy=False)),
        f"{name}.background": lists(only_first, view.background),
    }


def _whole(column: pa.ChunkedArray) -> pa.Array:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def _flat(column: pa.ChunkedArray) -> np.ndarray:
    return _whole(column).flatten().to_numpy(zero_copy_only=False)


def _matrix(column: pa.ChunkedArray) -> np.ndarray:
    return _flat(column).reshape(len(column), -1)


def _view(table: pa.Table, name: str) -> ViewValues:
    if f"{name}.features" not in table.column_names:
        return _matrix(table[name])
    # Arrow's memory is read-only, which torch objects to.
    values, features, background = (
        _flat(table[name + part]).copy() for part in ("", ".features", ".background")
    )
    starts = _whole(table[name]).offsets.to_numpy().astype(np.int32)
    shape = len(table), len(background)
    return SparseView(csr_array((values, features, starts - starts[0]), shape), background)


def write_shard(location: str, rows: Rows) -> None:
    columns = {"index": pa.array(rows.index), "present": _list_column(rows.present)}
    if rows.confounds.shape[1]:
        columns["confounds"] = _list_column(rows.confounds)
    for i, view in enumerate(rows.views):
        columns |= _view_columns(f"view{i}", view)
    with storage.create_file(location) as file:
        # Standardised floats neither repeat nor compress.
        pq.write_table(
            pa.table(columns),
            file,
            compression="none",
            use_dictionary=False,
            write_statistics=False,
        )


def read_shard_table(location: str) -> pa.Table:
    try:
        with storage.open_file(location) as file:
            return pq.ParquetFile(file).read(use_threads=False)
    except pa.ArrowInvalid as error:
        raise UserError(f"{location} is damaged. Delete its folder and run again.") from error


def rows_of_table(table: pa.Table) -> Rows:
    present = _matrix(table["present"])
    has_confounds = "confounds" in table.column_names
    return Rows(
        table["index"].to_numpy(),
        [_view(table, f"view{i}") for i in range(present.shape[1])],
        present,
        _matrix(table["confounds"]) if has_confounds else np.zeros((len(table), 0), np.float32),
    )


def read_shard(location: str) -> Rows:
    return rows_of_table(read_shard_table(location))
