"""Rows of one name. They are replicates, and are averaged, only if nothing tells them apart."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from dlvpm_dist.data.blocks import dense
from dlvpm_dist.errors import UserError, some
from dlvpm_dist.readers.draft import Draft
from dlvpm_dist.readers.ids import headings
from dlvpm_dist.readers.ids.identifiers import note_dropped
from dlvpm_dist.readers.text.numbers import is_missing

_OF_REPLICATES = re.compile(r"(tech(nical)?)?rep(licate)?s?(id|no|number)?|run|well|injection")
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sept?|oct|nov|dec)"
_DATE = re.compile(rf"\d\d?[-./ ]+{_MONTH}(-\d+)?|{_MONTH}[-./ ]\d\d?|20\d\d-\d\d-\d\d", re.I)
_LEADING_COLUMNS, _FEWEST_FOR_A_DESIGN = 10, 6


def repeated_rows(names: Sequence[str]) -> list[int]:
    counts = Counter(names)
    return [row for row, name in enumerate(names) if name and counts[name] > 1]


def columns_that_differ(annotations: pd.DataFrame, groups: pd.Series) -> list[str]:
    """Name the columns that tell a group's rows apart, the most telling first."""
    known = annotations.mask(annotations.map(is_missing).astype(bool))
    spread = (known.groupby(groups).nunique() - 1).clip(lower=0).sum()
    names = spread[spread > 0].sort_values(ascending=False, kind="stable").index
    return [name for name in names if not _OF_REPLICATES.fullmatch(headings.fold(name))]


def is_default_entry(table: pd.DataFrame) -> pd.Series:
    """Mark the rows that stand for their samples. DepMap lists others too."""
    if (flag := headings.find_column(list(table.columns), headings.DEFAULT_ENTRY)) is None:
        return pd.Series(True, table.index)
    return ~table.iloc[:, flag].str.lower().isin(["no", "false", "0"])


def keep_replicates_only(draft: Draft) -> None:
    """With samples in rows: set aside entries that are not the default, and refuse other repeats
    that some column tells apart."""
    others = draft.annotations.index[~is_default_entry(draft.annotations)]
    draft.unused_rows |= set(others)
    note_dropped(draft.notes, [draft.rows[row] for row in others], "row(s) marked as not default")
    names = ["" if row in draft.unused_rows else name for row, name in enumerate(draft.rows)]
    if not draft.table_options or not (rows := repeated_rows(names)):
        return
    ids = pd.Series([names[row] for row in rows], rows)
    telling = columns_that_differ(draft.annotations.reindex(rows, fill_value=""), ids)
    if telling := telling or _design_columns(draft, ids):
        raise UserError(
            f"{draft.origin} has several rows for {some(ids.unique())}, and they are no "
            f"replicates: '{telling[0]}' tells them apart. If that column names the features, set "
            "`format: long` with `feature_column` and `values`. Otherwise keep one row for each "
            "sample, or list the column under `ignore_columns` to have them averaged."
        )


def _design_columns(draft: Draft, ids: pd.Series) -> list[str]:
    """Name the columns of numbers, such as a time, that tell a sample's rows apart."""
    leading = range(min(_LEADING_COLUMNS, len(draft.columns)))
    columns = sorted({*leading, *draft.unused_columns})
    parts = [
        pd.DataFrame(dense(piece.read())[own - start][:, columns], own, columns)
        for piece, start, stop in draft.with_starts()
        if len(own := ids.index[(ids.index >= start) & (ids.index < stop)].to_numpy())
    ]
    groups, found = pd.concat(parts).groupby(ids), []
    most_repeat = ids.nunique() >= max(_FEWEST_FOR_A_DESIGN, 0.8 * len(set(draft.rows)))
    for column in columns:
        levels = groups[column].agg(lambda values: frozenset(values.dropna()))
        varies = (levels.map(len) > 1).any()
        if varies and (column in draft.unused_columns or (most_repeat and levels.nunique() == 1)):
            found.append(draft.columns[column])
    return [name for name in found if not _OF_REPLICATES.fullmatch(headings.fold(name))]


def features_told_apart(draft: Draft, wanted: Sequence[str]) -> list[str]:
    """With features in rows: name apart those that only share a name. One that a trained model
    knows by its plain name stays as it is."""
    names, plain = np.array(draft.rows, object), set(wanted)
    rows = [row for row in repeated_rows(draft.rows) if names[row] not in plain]
    ids, renamed = pd.Series(names[rows], rows, object), set()
    annotations = draft.annotations.reindex(rows, fill_value="")
    for column in columns_that_differ(annotations, ids):
        cells, current = annotations[column].str.removesuffix(".0"), pd.Series(names[rows], rows)
        differs = cells.mask(cells.map(is_missing)).groupby(current).transform("nunique") > 1
        is_id = headings.fold(column) in (*headings.ENTREZ, *headings.ENSEMBL)
        longer = current + ("|" + cells if is_id else " [" + cells + "]")
        names[ids.index[differs]] = longer[differs]
        renamed.update(ids[differs])
    if renamed:
        draft.notes.append(
            f"Kept apart the rows of {len(renamed):,} repeated feature name(s), since another "
            f"column differs: {some(sorted(renamed))}."
        )
    if dates := [row for row, name in enumerate(names) if _DATE.fullmatch(name)]:
        draft.notes.append(
            f"A spreadsheet seems to have renamed {len(dates):,} gene(s) as dates: "
            f"{some(names[dates])}. Two of one date are different genes, and are kept apart."
        )
        seen: Counter[str] = Counter()
        for row in dates:
            seen[name := names[row]] += 1
            is_averaged = name in plain and f"{name} #2" not in plain
            names[row] = name if seen[name] == 1 or is_averaged else f"{name} #{seen[name]}"
    return names.tolist()
