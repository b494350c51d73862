"""Users' files, read as they were downloaded and aligned by patient."""

import io
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from dlvpm_dist import storage
from dlvpm_dist.config.inputs import MatrixInput, TableInput
from dlvpm_dist.data.matrix import Matrix, RawCohort


def read_cells(location: str) -> pd.DataFrame:
    content = storage.read_bytes(location)
    if content.startswith(b"PAR1"):
        frame = pd.read_parquet(io.BytesIO(content))
        return frame if isinstance(frame.index, pd.RangeIndex) else frame.reset_index()
    packed = "gzip" if content.startswith(b"\x1f\x8b") else None
    separator = "," if ".csv" in location else "\t"
    return pd.read_csv(io.BytesIO(content), sep=separator, dtype=str, compression=packed)


def read_table(
    source: TableInput | pd.DataFrame, patients: Iterable[str] | None = None
) -> pd.DataFrame:
    if not isinstance(source, pd.DataFrame):
        cells = read_cells(source.path)
        source = cells.set_index(cells.columns[0])
    return source.astype(str).where(source.notna()).rename(index=str, columns=str)


def read_ids(location: str, patients: Iterable[str]) -> list[str]:
    return storage.read_bytes(location).decode().split()


def read_cohort(
    views: Any,
    clinical: TableInput | pd.DataFrame | None = None,
    *,
    known_features: Mapping[str, Sequence[str]] | None = None,
) -> RawCohort:
    matrices = {}
    for name, source in views.items():
        if isinstance(source, MatrixInput):
            cells = read_cells(source.path)
            source = cells.set_index(cells.columns[0])
        frame = pd.DataFrame(source).rename(index=str, columns=str)
        values = frame.to_numpy(np.float32)
        matrices[name] = Matrix.held(list(frame.index), list(frame.columns), values)
    return RawCohort(matrices, None if clinical is None else read_table(clinical))
