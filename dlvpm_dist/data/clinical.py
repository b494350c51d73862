"""Looking up a column of the clinical table."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from dlvpm_dist.errors import UserError, some, suggestion


def clinical_column(clinical: pd.DataFrame | None, name: str, patients: Sequence[str]) -> pd.Series:
    """The column's text for these samples, with NaN for any that have no value or no row."""
    if clinical is None:
        raise UserError(f"The column '{name}' is needed, but there is no clinical table.")
    if name not in clinical.columns:
        hint = suggestion(name, clinical.columns)
        raise UserError(f"The clinical table has no column '{name}'. {hint}")
    return clinical[name].reindex(patients)


def numbers(column: pd.Series) -> pd.Series:
    """The column as floats. Text other than a finite number is an error."""
    parsed = pd.to_numeric(column, errors="coerce").astype(float)
    wrong = column.notna() & ~(parsed.abs() < float("inf"))
    if wrong.any():
        raise UserError(
            f"The clinical column '{column.name}' should hold numbers, but {wrong.idxmax()} has "
            f"'{column[wrong].iloc[0]}'. Correct it, or leave the cell empty."
        )
    return parsed


def as_numbers(column: pd.Series) -> pd.Series | None:
    """The column as floats, or None if it holds categories."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return None
    numbers = pd.to_numeric(column, errors="coerce").astype(float)
    words = column[numbers.isna() & column.notna()]
    if words.empty:
        return numbers.where(np.isfinite(numbers))
    if numbers.nunique() > max(10, 2 * words.nunique()):
        raise UserError(
            f"'{column.name}' holds numbers and also text ({some(words.unique())}). "
            "Replace the text with numbers, or leave those cells empty."
        )
    return None
