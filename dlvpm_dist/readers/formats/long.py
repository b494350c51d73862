"""One row for each sample and feature, as in cBioPortal's long copy-number files."""

import numpy as np
import pandas as pd

from dlvpm_dist.errors import UserError, some
from dlvpm_dist.readers.assembly import mean_of_repeats
from dlvpm_dist.readers.draft import Draft, allocate, text_fault
from dlvpm_dist.readers.ids import headings
from dlvpm_dist.readers.source import Source
from dlvpm_dist.readers.text.cells import Cells
from dlvpm_dist.readers.text.numbers import find_decimal, matrix_value

KEYS = ("values", "id_column", "sheet", "decimal")


def _columns(source: Source) -> tuple[int | None, int | None, int | None]:
    header, options = source.grid.header, source.options

    def column(given: str | None, key: str, meanings: tuple[str, ...]) -> int | None:
        if given:
            return headings.named_column(header, given, key, source.location)
        return headings.find_column(header, meanings)

    sample = column(options.id_column, "id_column", (*headings.SAMPLE, *headings.PATIENT))
    feature = headings.find_column(header, (*headings.FEATURE, "variable"))
    value = column(options.values, "values", ("value",))
    others = [index for index, name in enumerate(header) if name and index not in (sample, feature)]
    if value is None and len(others) == 1:
        value = others[0]
    return sample, feature, value


def recognises(source: Source) -> bool:
    if not source.is_grid or len(source.grid.header) > 200:
        return False
    sample, feature, _ = _columns(source)
    if sample is None or feature is None:
        return False
    header = source.grid.header
    if headings.find_column(header, ["value"]) is not None or source.options.values:
        return True
    lists_names = any(matrix_value(row[feature], ".") is None for row in source.grid.top)
    return lists_names and headings.fold(header[sample]) in (*headings.SAMPLE, *headings.PATIENT)


def read(source: Source) -> Draft:
    grid = source.grid
    sample, feature, value = _columns(source)
    if sample is None or feature is None or value is None:
        raise UserError(
            f"{grid.location}: a long table needs the columns `sample`, `feature` and `value`, "
            f"but it has {some(grid.header, 12)}. `id_column` and `values` can name others. "
            "If it is a matrix, set `format: table`."
        )
    decimal = source.options.decimal or find_decimal(
        (row[value] for row in grid.top), grid.location
    )

    def parse(cells: Cells) -> pd.DataFrame:
        samples, features = cells.column(sample), cells.column(feature)
        numbers, texts = cells.numbers(np.arange(cells.width) == value, decimal)
        if len(texts):
            row = texts[0] // cells.width
            where = f"{samples[row]}, {features[row]}"
            raise UserError(
                text_fault(grid.location, where, grid.header[value], cells.at(texts)[0])
            )
        return pd.DataFrame(
            {"sample": samples, "feature": features, "value": numbers[:, value].copy()}
        )

    parts = [part for _, part in grid.map(parse)]
    if not parts:
        raise UserError(f"{grid.location} has no rows below its header, so the view is empty.")
    entries = pd.concat(parts, ignore_index=True)
    rows, samples = pd.factorize(entries["sample"])
    columns, features = pd.factorize(entries["feature"], sort=True)
    values = allocate(len(samples), len(features), grid.location)
    values[:] = np.nan
    values[rows, columns] = entries["value"]
    notes = [f"Read as a long table of '{grid.header[value]}'. A pair with no row is missing."]
    cell = pd.Series(rows.astype(np.int64) * len(features) + columns)
    repeated = cell.duplicated(keep=False)
    if repeated.any():
        for position, group in entries["value"][repeated].groupby(cell[repeated]):
            values.flat[position] = mean_of_repeats(group.to_numpy(), 0)
        notes.append(f"Averaged {cell[repeated].nunique():,} pair(s) that have several rows.")
    return Draft.held(grid.location, list(samples), list(features), values, notes=notes)
