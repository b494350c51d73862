"""Looking up a column of the clinical table."""

from collections.abc import Sequence

import pandas as pd

from dlvpm_dist.errors import UserError, suggestion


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
