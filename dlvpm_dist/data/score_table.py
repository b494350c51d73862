"""scores.parquet: one row for each sample and view present."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from dlvpm_dist import storage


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


def read_parquet(location: str) -> pd.DataFrame:
    with storage.open_file(location) as file:
        return pq.ParquetFile(file).read().to_pandas()
