"""Writing an example's files without touching a user's."""

from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.csv
import yaml

from dlvpm_dist import storage
from dlvpm_dist.errors import UserError

_MARK = "# Written by dlvpm as an example."


def claim_folder(folder: str) -> None:
    """An empty folder will do, and so will one that holds an earlier example."""
    job = storage.join(folder, "job.yaml")
    is_example = storage.exists(job) and storage.read_bytes(job).startswith(_MARK.encode())
    if not is_example and storage.list_files(folder):
        raise UserError(f"{folder} already holds files. Choose an empty folder for --out.")


def write_tsv(location: str, table: pd.DataFrame) -> None:
    options = pyarrow.csv.WriteOptions(delimiter="\t", quoting_style="none", include_header=False)
    columns = pa.Table.from_pandas(table.reset_index(names="sample"), preserve_index=False)
    with storage.create_file(location) as file:
        file.write(("\t".join(columns.column_names) + "\n").encode())
        pyarrow.csv.write_csv(columns, file, options)


def write_job(folder: str, job: dict[str, Any], remark: str) -> str:
    location = storage.join(folder, "job.yaml")
    comments = "".join(f"# {line}\n" for line in remark.splitlines())
    text = yaml.safe_dump(job, sort_keys=False, default_flow_style=None)
    storage.write_bytes(location, f"{_MARK}\n{comments}{text}".encode())
    return location
