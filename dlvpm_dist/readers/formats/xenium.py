"""A 10x Xenium run's transcripts, and the matrix that aligns a slide to it."""

import io
from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv, parquet

from dlvpm_dist import storage
from dlvpm_dist.errors import UserError, some

FILE_NAMES = ("transcripts.parquet", "transcripts.csv.gz", "transcripts.csv")
COLUMNS = {"feature_name": "gene", "x_location": "x", "y_location": "y", "qv": "qv"}
CONTROLS = r"NegControl|UnassignedCodeword|DeprecatedCodeword|Intergenic_|BLANK[_-]|antisense_"
PIXEL_SIZE = 0.2125
MIN_QUALITY = 20
ROWS_AT_ONCE = 1_000_000


def read_transcripts(location: str) -> Iterator[pd.DataFrame]:
    """Batches of `gene`, `x`, `y` (microns) from a run's folder or its transcripts file.

    Control probes and calls below 10x's own quality threshold are left out.
    """
    if storage.is_folder(location):
        files = [storage.join(location, name) for name in FILE_NAMES]
        found = next(filter(storage.exists, files), None)
        if found is None:
            raise UserError(
                f"{location} has none of {some(FILE_NAMES)}. Give Xenium's output folder."
            )
        location = found
    try:
        for batch in _batches(location):
            # Early software versions stored the names as bytes.
            genes = batch["feature_name"].cast(pa.string()).dictionary_encode()
            table = batch.drop_columns(["feature_name"]).append_column("feature_name", genes)
            frame = table.to_pandas().rename(columns=COLUMNS).dropna()
            names = frame["gene"].cat.categories
            controls = frame["gene"].isin(names[names.str.match(CONTROLS)])
            yield frame.loc[(frame["qv"] >= MIN_QUALITY) & ~controls, ["gene", "x", "y"]]
    except (pa.ArrowException, KeyError, OSError) as error:
        raise UserError(
            f"{location} is not a whole Xenium transcripts table with the columns "
            f"{some(COLUMNS, 4)}: {error}"
        ) from error


def _batches(location: str) -> Iterator[pa.RecordBatch]:
    path = storage.locate(location)[1].lower()
    with storage.open_file(location) as file:
        if path.endswith(".parquet"):
            for batch in parquet.ParquetFile(file).iter_batches(
                ROWS_AT_ONCE, columns=list(COLUMNS)
            ):
                yield batch.select(list(COLUMNS))
            return
        types = dict.fromkeys(COLUMNS, pa.float32()) | {"feature_name": pa.string()}
        yield from csv.open_csv(
            pa.input_stream(file, "gzip" if path.endswith(".gz") else None),
            csv.ReadOptions(block_size=64 << 20),
            convert_options=csv.ConvertOptions(column_types=types, include_columns=list(COLUMNS)),
        )


def read_pixel_size(location: str) -> float:
    """Microns per Xenium pixel: from the run's experiment.xenium, else the instrument's 0.2125."""
    folder = location if storage.is_folder(location) else storage.parent(location)
    manifest = storage.join(folder, "experiment.xenium")
    if not storage.exists(manifest):
        return PIXEL_SIZE
    return float(storage.read_json(manifest).get("pixel_size", PIXEL_SIZE))


def read_alignment(location: str) -> np.ndarray:
    """The 3 x 3 affine matrix, from slide pixels to Xenium pixels, that Xenium Explorer exports."""
    mistake = UserError(
        f"{location} is not an alignment matrix. Give the matrix that Xenium Explorer exports, "
        "not its key points: three lines of three numbers, between commas, ending in 0,0,1."
    )
    content = storage.read_bytes(location)
    try:
        matrix = pd.read_csv(io.BytesIO(content), header=None).to_numpy(float)
    except ValueError as error:
        raise mistake from error
    affine = matrix.shape == (3, 3) and np.allclose(matrix[2], [0, 0, 1])
    if not affine or not np.isfinite(matrix).all() or np.linalg.matrix_rank(matrix[:2, :2]) < 2:
        raise mistake
    return matrix
