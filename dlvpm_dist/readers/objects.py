"""Views that are given from Python. Their rows are always samples."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from dlvpm_dist.data.blocks import dense
from dlvpm_dist.errors import UserError, some
from dlvpm_dist.readers.draft import Draft, text_fault
from dlvpm_dist.readers.ids import headings
from dlvpm_dist.readers.text.numbers import as_text, matrix_value
from dlvpm_dist.readers.text.words import tidy


def labels(values: Iterable[object]) -> list[str]:
    return [tidy(value if isinstance(value, str) else as_text(value)) for value in values]


def is_labelled(view: object) -> bool:
    return isinstance(view, pd.DataFrame | pd.Series) or hasattr(view, "obs_names")


def numbers_of(
    frame: pd.DataFrame, rows: Sequence[str], origin: str
) -> tuple[np.ndarray, dict[int, str]]:
    """The cells as float32, and a fault for each column that holds text."""
    is_number = np.array([dtype.kind in "biuf" for dtype in frame.dtypes], bool)
    with np.errstate(over="ignore"):
        numeric = frame if is_number.all() else frame.loc[:, is_number]
        numbers = numeric.to_numpy(np.float32, na_value=np.nan)
    if is_number.all():
        return numbers, {}
    values, faults = np.empty(frame.shape, np.float32), {}
    values[:, is_number] = numbers
    for index in np.flatnonzero(~is_number).tolist():
        texts = labels(frame.iloc[:, index])
        meanings = [matrix_value(text, None) for text in texts]
        values[:, index] = dense(meanings)
        if None in meanings:
            row = meanings.index(None)
            faults[index] = text_fault(origin, rows[row], str(frame.columns[index]), texts[row])
    return values, faults


def _from_frame(origin: str, frame: pd.DataFrame) -> Draft:
    if isinstance(frame.index, pd.RangeIndex) and frame.index.name is None:
        header = labels(frame.columns)
        index = headings.find_column(header, (*headings.PATIENT, *headings.SAMPLE))
        if index is not None:
            frame = frame.set_index(frame.columns[index])
    rows = labels(frame.index)
    values, faults = numbers_of(frame, rows, origin)
    remedy = "Mend the cell, drop the column, or make it the index if it holds the IDs. Or make it"
    remedy += " a `category`, if it is a clinical variable."
    faults = {i: fault.partition("Mend the cell")[0] + remedy for i, fault in faults.items()}
    return Draft.held(origin, rows, labels(frame.columns), values, faults=faults)


def refuse_repeated_cells(origin: str, rows: Sequence[str]) -> None:
    """In AnnData a repeated barcode is another cell of another run, and must not be averaged."""
    if len(set(rows)) < len(rows):
        repeated = [name for name, count in Counter(rows).items() if count > 1]
        raise UserError(
            f"{origin}: obs_names repeat ({some(repeated)}). Call obs_names_make_unique() first."
        )


def _from_anndata(origin: str, data: Any) -> Draft:
    data = data.to_memory() if data.isbacked else data
    if data.X is None:
        raise UserError(f"{origin} has no X. Put the layer that you want there.")
    refuse_repeated_cells(origin, rows := labels(data.obs_names))
    return Draft.held(origin, rows, feature_labels(data), data.X)


def feature_labels(data: Any) -> list[str]:
    """Name an AnnData's features, with their symbols if it has a column of them."""
    names = labels(data.var_names)
    if (index := headings.find_column(labels(data.var.columns), headings.SYMBOL)) is None:
        return names
    return list(map(headings.gene_name, names, labels(data.var.iloc[:, index]), strict=False))


def _from_array(origin: str, array: Any) -> Draft:
    if hasattr(array, "detach"):
        array = array.detach().cpu().float().numpy()
    elif np.ma.isMaskedArray(array):
        array = np.ma.filled(array.astype(np.float32), np.nan)
    try:
        array = array if hasattr(array, "tocsr") else np.asarray(array)
    except ValueError as error:
        raise UserError(f"{origin} has rows of different lengths.") from error
    if array.ndim != 2 or array.dtype.kind == "c":
        raise UserError(
            f"{origin} must be a DataFrame, an AnnData or a real array of samples by features, "
            f"but has shape {array.shape} and type {array.dtype}."
        )
    if array.dtype.kind not in "biuf":
        return _from_frame(origin, pd.DataFrame(array))
    rows, columns = (list(map(str, range(size))) for size in array.shape)
    return Draft.held(origin, rows, columns, array)


def read_object(name: str, view: Any) -> Draft:
    origin = f"View '{name}'"
    if isinstance(view, pd.DataFrame | pd.Series):
        return _from_frame(origin, pd.DataFrame(view))
    return _from_anndata(origin, view) if is_labelled(view) else _from_array(origin, view)
