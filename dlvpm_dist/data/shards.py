"""Preprocessed rows as Parquet files, each view in one fixed-size-list column."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dlvpm_dist import storage
from dlvpm_dist.data.rows import Rows
from dlvpm_dist.errors import UserError


def _list_column(values: np.ndarray) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(np.ravel(values), values.shape[1])


def _matrix(column: pa.ChunkedArray) -> np.ndarray:
    lists = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    return lists.flatten().to_numpy(zero_copy_only=False).reshape(len(column), -1)


def write_shard(location: str, rows: Rows) -> None:
    columns = {"index": pa.array(rows.index), "present": _list_column(rows.present)}
    if rows.confounds.shape[1]:
        columns["confounds"] = _list_column(rows.confounds)
    columns |= {f"view{i}": _list_column(view) for i, view in enumerate(rows.views)}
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
        [_matrix(table[f"view{i}"]) for i in range(present.shape[1])],
        present,
        _matrix(table["confounds"]) if has_confounds else np.zeros((len(table), 0), np.float32),
    )


def read_shard(location: str) -> Rows:
    return rows_of_table(read_shard_table(location))
