"""Clinical variables as a view: numbers as they are, and an indicator for each category."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from dlvpm_dist.config.inputs import MatrixInput, TableInput
from dlvpm_dist.data.clinical import as_numbers, numbers
from dlvpm_dist.errors import UserError, naming, some
from dlvpm_dist.readers.draft import Draft
from dlvpm_dist.readers.ids import headings
from dlvpm_dist.readers.tables import Table, read_cells
from dlvpm_dist.readers.text.words import one_spelling

_IS = " = "
_MOST_LEVELS = 200


def is_clinical(view: object, trained: Sequence[str]) -> bool:
    """Say whether a view lists clinical columns, holds categories, or did so in training."""
    if isinstance(view, MatrixInput) and view.columns:
        return True
    if isinstance(view, pd.DataFrame) and not view.select_dtypes("category").columns.empty:
        return True
    return isinstance(view, MatrixInput | pd.DataFrame) and any(_IS in name for name in trained)


def read_clinical_view(
    name: str, view: MatrixInput | pd.DataFrame, trained: Sequence[str], ids: Iterable[str]
) -> Draft:
    """Read and code the columns. `ids` are the other views', which say where it has its own."""
    listed: Sequence[str]
    missing: Sequence[float]
    sheet = None
    if isinstance(view, pd.DataFrame):
        table, listed, missing = Table.open(view, f"View '{name}'"), (), ()
        categories = set(map(str, view.select_dtypes("category").columns))
    else:
        table = Table.open(TableInput(**view.model_dump(include=set(TableInput.model_fields))))
        listed, missing, categories = view.columns, view.missing or (), set()
        if sheet := view.sample_sheet:
            ids = (one for _, column in read_cells(sheet).items() for one in column.dropna())
    rows, cells = table.split(ids)
    header, features = list(cells), {}
    known = dict.fromkeys(feature.partition(_IS)[0] for feature in trained)
    found = [t for t in known if headings.find_column(header, [headings.fold(t)]) is not None]
    for title in listed or (found if trained else header):
        column = cells.iloc[:, headings.named_column(header, title, "columns", table.origin)]
        column = column.mask(pd.to_numeric(column, errors="coerce").isin(missing))
        column = column.set_axis(rows).rename(title)
        levels = [f.removeprefix(title + _IS) for f in trained if f.startswith(title + _IS)]
        with naming(table.origin):
            if title in trained or not (levels or title in categories or _is_categorical(column)):
                features[title] = numbers(column).to_numpy()
            else:
                features |= _indicators(column, levels, table.notes)
    coded = pd.DataFrame(features, range(len(rows))).to_numpy(np.float32)
    note = "Read as clinical variables, with a feature for each level of a category."
    notes = [note, *table.notes]
    return Draft.held(table.origin, rows, list(features), coded, sample_sheet=sheet, notes=notes)


def _is_categorical(column: pd.Series) -> bool:
    """Text makes a column one of categories, unless it is a few words among measurements."""
    values = pd.to_numeric(column, errors="coerce").dropna()
    are_codes = (values % 1 == 0).all() and 2 * values.nunique() <= len(values)
    return as_numbers(column) is None and (are_codes or 2 * len(values) <= column.count())


def _indicators(column: pd.Series, trained: list[str], notes: list[str]) -> dict[str, np.ndarray]:
    """Give a feature for each level. A `trained` level that the column lacks is known to be 0."""
    if column.nunique() > _MOST_LEVELS:
        raise UserError(f"'{column.name}' has over {_MOST_LEVELS} categories. Omit it.")
    own = set(column.dropna())
    spelling = one_spelling(Counter([*own, *trained, *trained]))
    column = column.map({text: text if text in trained else spelling[text] for text in own})
    levels = sorted({*trained, *column.dropna()})
    if trained and (new := [level for level in levels if level not in trained]):
        notes.append(f"Column '{column.name}': the model has no feature for {some(new)}.")
    return {
        f"{column.name}{_IS}{level}": np.where(column.isna(), np.nan, column == level)
        for level in levels
    }
