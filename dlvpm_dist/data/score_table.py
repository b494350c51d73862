"""scores.parquet: one row for each sample and view present."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from dlvpm_dist import storage
from dlvpm_dist.errors import UserError


def dlv_names(n_dlvs: int) -> list[str]:
    return [f"dlv{n + 1}" for n in range(n_dlvs)]


def frames_by_view(
    scores: np.ndarray, views: Sequence[str], patients: Sequence[str]
) -> dict[str, pd.DataFrame]:
    """From [views, samples, dlvs] with NaN for absent views, to each view's own samples."""
    index, columns = pd.Index(patients, name="sample"), dlv_names(scores.shape[2])
    frames = (pd.DataFrame(of_view, index, columns).dropna() for of_view in scores)
    return dict(zip(views, frames, strict=True))


def score_table(frames: Mapping[str, pd.DataFrame], split: pd.Series | str) -> pd.DataFrame:
    """`split` labels each sample, or all alike."""
    parts = []
    for view, frame in frames.items():
        part = frame.sort_index().rename_axis("sample").reset_index()
        part.insert(1, "view", view)
        part.insert(2, "split", split if isinstance(split, str) else part["sample"].map(split))
        parts.append(part)
    return pd.concat(parts, ignore_index=True)


def write_parquet(location: str, table: pd.DataFrame, **options: bool) -> None:
    with storage.create_file(location) as file:
        pq.write_table(pa.Table.from_pandas(table, preserve_index=False), file, **options)


@contextmanager
def open_parquet(location: str) -> Iterator[pq.ParquetFile]:
    """Open a stored Parquet file, whose pages are checked as they are read."""
    with storage.open_file(location) as file:
        try:
            yield pq.ParquetFile(file, page_checksum_verification=True)
        except (pa.ArrowInvalid, OSError) as error:
            if isinstance(error, OSError) and not re.search(
                "checksum|thrift|corrupt", str(error).lower()
            ):
                raise
            raise UserError(f"{location} is damaged. Delete it, and run the job again.") from error


def read_parquet(location: str) -> pd.DataFrame:
    with open_parquet(location) as file:
        return file.read().to_pandas()
