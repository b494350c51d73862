"""One sheet of an Excel workbook as rows of text."""

import io
import warnings
from datetime import datetime
from typing import Any

from dlvpm_dist import storage
from dlvpm_dist.errors import UserError, some, suggestion
from dlvpm_dist.readers.text.content import reporting_damage
from dlvpm_dist.readers.text.numbers import as_text


def _cell_text(value: object) -> str:
    if isinstance(value, datetime):
        return value.isoformat().removesuffix("T00:00:00")
    return as_text(value)


def _holds_table(sheet: Any) -> bool:
    rows = sheet.iter_rows(max_row=30, values_only=True)
    return sum(len(row) - row.count(None) > 1 for row in rows) > 1


def _choose_sheet(location: str, sheets: dict[str, Any], name: str | None) -> Any:
    if name is None:
        tables = [title for title, sheet in sheets.items() if _holds_table(sheet)]
        if len(tables) > 1:
            raise UserError(
                f"{location} has several sheets with a table: {some(tables, 12)}. "
                f"Name one beside its path, as in `sheet: {tables[0]}`."
            )
        name = (tables or list(sheets))[0]
    if name not in sheets:
        raise UserError(f"{location} has no sheet '{name}'. {suggestion(name, sheets)}")
    return sheets[name]


def read_sheet(location: str, name: str | None) -> list[list[str]]:
    """Rows of equal length, without the columns that are wholly empty."""
    import openpyxl

    with reporting_damage(location), warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # about styles, which do not matter here
        content = io.BytesIO(storage.read_bytes(location))
        workbook = openpyxl.load_workbook(content, read_only=True, data_only=True)
        for sheet in workbook.worksheets:
            sheet.reset_dimensions()  # some programs record a wrong size, which would cut the table
        sheet = _choose_sheet(location, {s.title: s for s in workbook.worksheets}, name)
        rows = [[_cell_text(value) for value in row] for row in sheet.iter_rows(values_only=True)]
    used = sorted({index for row in rows for index, cell in enumerate(row) if cell})
    return [[row[index] if index < len(row) else "" for index in used] for row in rows]
