"""Writing an example's files without touching a user's."""

from collections.abc import Callable
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.csv
import yaml

from dlvpm_dist import storage
from dlvpm_dist.errors import UserError
from dlvpm_dist.runs.fingerprints import matches
from dlvpm_dist.runs.folder import RunFolder

_MARK = "# Written by dlvpm as an example."


def write_example(path: str, write: Callable[[str], None]) -> str:
    """Write an example, in the place of an earlier one that no one has edited. Return its job."""
    with RunFolder.for_writing(path, "example") as folder:
        for stage in folder.stages.values():
            for name, checksum in stage.files.items():
                if storage.exists(file := storage.join(path, name)) and not matches(file, checksum):
                    raise UserError(f"{file} has been edited. Move it, or choose another --out.")
        try:
            folder.ensure("example", None, lambda draft: write(draft.location()), again=True)
        finally:
            folder.discard_drafts("example")
    return storage.join(path, "job.yaml")


def write_tsv(location: str, table: pd.DataFrame) -> None:
    options = pyarrow.csv.WriteOptions(delimiter="\t", quoting_style="none", include_header=False)
    columns = pa.Table.from_pandas(table.reset_index(names="sample"), preserve_index=False)
    with storage.create_file(location) as file:
        file.write(("\t".join(columns.column_names) + "\n").encode())
        pyarrow.csv.write_csv(columns, file, options)


def write_job(folder: str, job: dict[str, Any], remark: str) -> None:
    location = storage.join(folder, "job.yaml")
    comments = "".join(f"# {line}\n" for line in remark.splitlines())
    text = yaml.safe_dump(job, sort_keys=False, default_flow_style=None)
    storage.write_bytes(location, f"{_MARK}\n{comments}{text}".encode())
