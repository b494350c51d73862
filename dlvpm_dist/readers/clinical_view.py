"""Clinical variables as a view: numbers as they are, and an indicator for each category."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from dlvpm_dist.config.inputs import MatrixInput, TableInput
from dlvpm_dist.data.clinical import as_numbers, clinical_column
from dlvpm_dist.errors import UserError
from dlvpm_dist.readers.draft import Draft
from dlvpm_dist.readers.tables import Table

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
    """`ids` are the other views', which say where this table has its own."""
    listed: Sequence[str]
    if isinstance(view, pd.DataFrame):
        table, listed = Table.open(view, f"View '{name}'"), ()
        categories = set(map(str, view.select_dtypes("category").columns))
    else:
        keys = view.model_dump(include=set(TableInput.model_fields))
        table, listed, categories = Table.open(TableInput(**keys)), view.columns, set()
    rows, cells = table.split(ids)
    cells = cells.reset_index(drop=True)
    known = {feature.partition(_IS)[0] for feature in trained}
    categories |= known.difference(trained)
    features = {}
    for title in listed or [title for title in cells if title in known or not trained]:
        column = clinical_column(cells, title, cells.index)
        if title not in categories and (values := as_numbers(column)) is not None:
            features[title] = values
            continue
        if column.nunique() > _MOST_LEVELS:
            raise UserError(
                f"{table.origin}: '{title}' has over {_MOST_LEVELS} categories. Omit it."
            )
        # A level that a new cohort lacks is known to be absent.
        levels = {f.partition(_IS)[2] for f in trained if f.startswith(title + _IS)}
        for level in sorted(levels.union(column.dropna())):
            features[title + _IS + level] = (column == level).where(column.notna())
    coded = pd.DataFrame(features, cells.index).to_numpy(np.float32)
    draft = Draft.held(table.origin, rows, list(features), coded)
    draft.notes.append("Read as clinical variables, with a feature for each level of a category.")
    return draft
