"""One row for each sample and feature, as in Olink's files and cBioPortal's long ones."""

from functools import partial

import numpy as np
import pandas as pd

from dlvpm_dist.errors import UserError, some
from dlvpm_dist.readers.assembly import mean_of_repeats
from dlvpm_dist.readers.draft import Draft, allocate, text_fault
from dlvpm_dist.readers.ids import headings
from dlvpm_dist.readers.repeats import columns_that_differ
from dlvpm_dist.readers.source import Source
from dlvpm_dist.readers.text.cells import Cells
from dlvpm_dist.readers.text.numbers import find_decimal, matrix_value

KEYS = ("values", "id_column", "feature_column", "ignore_columns", "sheet", "decimal")

_FEATURE = (*headings.FEATURE, "variable", "assay", "analyte", "protein", "metabolite", "marker")
_VALUE = ("value", "npx")
_OF_SAMPLES = (*headings.SAMPLE, *headings.PATIENT)


def _columns(source: Source) -> tuple[int | None, list[int], int | None]:
    """Find the column of samples, those that name the features, and that of values."""
    header, options = source.grid.header, source.options

    def column(given: str | None, key: str, meanings: tuple[str, ...]) -> int | None:
        return headings.named_or_found(header, given, key, source.location, meanings)

    sample = column(options.id_column, "id_column", _OF_SAMPLES)
    found = [column(name, "feature_column", _FEATURE) for name in options.feature_column or [""]]
    features = [index for index in found if index is not None]
    value = column(options.values, "values", _VALUE)
    others = [i for i, name in enumerate(header) if name and i != sample and i not in features]
    if value is None and len(others) == 1:
        value = others[0]
    return sample, features, value


def recognises(source: Source) -> bool:
    if not source.is_grid or len(source.grid.header) > 200:
        return False
    sample, features, _ = _columns(source)
    if sample is None or not features:
        return bool(source.options.feature_column)
    header, options = source.grid.header, source.options
    if headings.find_column(header, _VALUE) is not None or options.values or options.feature_column:
        return True
    lists_names = any(matrix_value(row[features[0]], ".") is None for row in source.grid.top)
    is_gene = headings.fold(header[features[0]]) in (*headings.FEATURE, "variable")
    return lists_names and is_gene and headings.fold(header[sample]) in _OF_SAMPLES


def read(source: Source) -> Draft:
    grid = source.grid
    sample, parts_of_name, value = _columns(source)
    if sample is None or not parts_of_name or value is None:
        raise UserError(
            f"{grid.location}: a long table needs the columns `sample`, `feature` and `value`, "
            f"but it has {some(grid.header, 12)}. `id_column`, `feature_column` and `values` can "
            "name others. If it is a matrix, set `format: table`."
        )
    cells = (row[value] for row in grid.top)
    decimal = source.options.decimal or find_decimal(cells, grid.location)

    def parse(cells: Cells) -> pd.DataFrame:
        samples, names = cells.column(sample), [*map(cells.column, parts_of_name)]
        features = names[0] if len(names) == 1 else [*map(" ".join, zip(*names, strict=True))]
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
    repeated = cell.duplicated(keep=False) & (entries["sample"] != "") & (entries["feature"] != "")
    if repeated.any():
        _refuse_unless_replicates(source, entries, cell[repeated], {sample, value, *parts_of_name})
        for position, group in entries["value"][repeated].groupby(cell[repeated]):
            values.flat[position] = mean_of_repeats(group.to_numpy(), 0)
        notes.append(f"Averaged {cell[repeated].nunique():,} pair(s) that have several rows.")
    return Draft.held(grid.location, list(samples), list(features), values, notes=notes)


def _refuse_unless_replicates(
    source: Source, entries: pd.DataFrame, pairs: pd.Series, used: set[int]
) -> None:
    """Refuse if another column tells apart the rows of one sample and feature."""
    grid = source.grid
    used |= headings.ignored_columns(grid.header, source.options.ignore_columns, grid.location)
    others = {
        name: [cell for _, part in grid.map(partial(Cells.column, index=i)) for cell in part]
        for i, name in enumerate(grid.header)
        if i not in used and headings.fold(name) not in headings.UNNAMED
    }
    table = pd.DataFrame(others, entries.index, dtype=object).loc[pairs.index]
    # Fractions are further measurements of a replicate, such as its error.
    labels = [name for name in table if not table[name].str.fullmatch(r"-?\d*[.,]\d*[1-9].*").any()]
    if telling := columns_that_differ(table[labels], pairs):
        sample, feature, _ = entries.loc[pairs.index[0]]
        raise UserError(
            f"{grid.location} has several rows for a sample and feature, such as {sample} and "
            f"{feature}, and they are no replicates: {some(telling)} tells them apart. Add that to "
            "`feature_column` to keep them as separate features, or to `ignore_columns` to have "
            "them averaged."
        )
