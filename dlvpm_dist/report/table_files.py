"""A table as two files: Parquet, which is exact, and CSV, which is safe in a spreadsheet."""

import pandas as pd
import pyarrow as pa
from pyarrow import csv

from dlvpm_dist import storage
from dlvpm_dist.data.score_table import write_parquet

_FORMULA = r"^(\s*[=+\-@]|[\t\r])"


def write_table(folder: str, name: str, table: pd.DataFrame) -> None:
    write_parquet(storage.join(folder, f"{name}.parquet"), table)
    texts = {column: _as_text(table[column]) for column in table.select_dtypes(object)}
    safe = pd.DataFrame(dict(table.items()) | texts)
    safe.columns = _as_text(table.columns.to_series())
    with storage.create_file(storage.join(folder, f"{name}.csv")) as file:
        csv.write_csv(pa.Table.from_pandas(safe, preserve_index=False), file)


def _as_text(cells: pd.Series) -> pd.Series:
    """An apostrophe keeps a spreadsheet from running a cell that begins like a formula."""
    return cells.astype("string").str.replace(_FORMULA, r"'\1", regex=True)
