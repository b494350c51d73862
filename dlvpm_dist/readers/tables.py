"""Tables with a row for each patient, such as clinical data, and lists of IDs."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from dlvpm_dist.config.inputs import TableInput
from dlvpm_dist.errors import UserError, some
from dlvpm_dist.readers.clinical_values import regular_cells
from dlvpm_dist.readers.formats.h5ad import read_annotations
from dlvpm_dist.readers.formats.parquet_pieces import read_frame
from dlvpm_dist.readers.ids import headings, identifiers
from dlvpm_dist.readers.ids.id_lists import listed_ids
from dlvpm_dist.readers.text import numbers
from dlvpm_dist.readers.text.content import kind_of
from dlvpm_dist.readers.text.grid import open_grid
from dlvpm_dist.readers.text.words import tidy


def _frame_as_text(frame: pd.DataFrame, with_index: bool) -> pd.DataFrame:
    columns = [frame.iloc[:, index] for index in range(frame.shape[1])]
    header = [tidy(str(name)) for name in frame.columns]
    if with_index and frame.index.name not in frame.columns:
        columns.insert(0, frame.index.to_flat_index().to_series())
        header.insert(0, numbers.as_text(frame.index.name))
    texts = [
        [
            "" if gap else tidy(numbers.as_text(value))
            for value, gap in zip(column.array, column.isna(), strict=True)
        ]
        for column in columns
    ]
    return pd.DataFrame(np.array(texts, object).reshape(len(header), len(frame)).T, columns=header)


def _read_text(location: str, sheet: str | None = None) -> pd.DataFrame:
    """Every cell as text, with an empty one as ''."""
    kind = kind_of(location)
    if kind in ("text", "workbook"):
        return open_grid(location, sheet).to_frame()
    frame = read_frame(location) if kind == "parquet" else read_annotations(location)
    return _frame_as_text(
        frame, with_index=not isinstance(frame.index, pd.RangeIndex) or bool(frame.index.name)
    )


def read_cells(location: str) -> pd.DataFrame:
    """A table's cells as text under its header, with NaN for a missing one, and no index."""
    cells = _read_text(location)
    cells = cells.loc[:, (cells.columns != "") | (cells != "").any().to_numpy()]
    return cells.mask(cells.map(numbers.is_missing).astype(bool))


@dataclass
class Table:
    """A table whose column of IDs is chosen once the cohort's IDs are known."""

    origin: str
    cells: pd.DataFrame
    options: TableInput | None = None
    notes: list[str] = field(default_factory=list)

    @classmethod
    def open(cls, source: TableInput | pd.DataFrame, origin: str = "The table") -> Table:
        if isinstance(source, pd.DataFrame):
            table = cls(origin, _frame_as_text(source, with_index=True))
        else:
            table = cls(source.path, _read_text(source.path, source.sheet), source)
        if table.cells.empty:
            raise UserError(f"{table.origin} has no rows below its header.")
        return table

    def _column(self, index: int) -> list[str]:
        return self.cells.iloc[:, index].tolist()

    def _id_candidates(self) -> list[int]:
        """The columns that could hold IDs, the likeliest first."""
        header = list(self.cells.columns)
        if self.options and self.options.id_column:
            return [headings.named_column(header, self.options.id_column, "id_column", self.origin)]
        folded = [headings.fold(name) for name in header]
        named = [folded.index(name) for name in headings.ID if name in folded]
        named.sort(key=lambda index: -len(set(self._column(index))))
        words = [
            index
            for index in range(len(header))
            if 2 * len(distinct := set(self._column(index))) > len(self.cells)
            and not all(numbers.is_numeric(cell) or numbers.is_missing(cell) for cell in distinct)
        ]
        first = self._column(0)
        counts_rows = folded[0] in headings.UNNAMED and first[1:] == [
            str(row + (first[0] == "1")) for row in range(1, len(first))
        ]
        if counts_rows and named and self.options:
            return list(dict.fromkeys([*named, *words]))  # row numbers can match IDs by chance
        if self.options is None and not counts_rows:
            return list(dict.fromkeys([0, *named, *words]))  # a DataFrame's index comes first
        is_measurement = all(map(numbers.is_numeric, first)) and len(set(first)) < len(first)
        demoted = self.options is not None and (counts_rows or is_measurement)
        return list(dict.fromkeys([*named, *(words if demoted else []), 0, *words]))

    def _has_default_index(self) -> bool:
        """A DataFrame with its IDs in a column. Its index could match numeric IDs by chance."""
        header = list(self.cells.columns)
        is_default = self._column(0) == list(map(str, range(len(self.cells)))) and not header[0]
        return not self.options and is_default and bool(headings.find_column(header, headings.ID))

    def possible_ids(self) -> list[list[str]]:
        header = [list(self.cells.columns[1:])] if self._says_columns() else []
        return header or [self._column(index) for index in self._id_candidates()]

    def _says_columns(self) -> bool:
        if self.options and self.options.samples_in:
            return self.options.samples_in == "columns"
        return headings.fold(self.cells.columns[0]) == "attribname"  # LinkedOmics

    def split(self, patients: Iterable[str]) -> tuple[list[str], pd.DataFrame]:
        """The IDs, and the other columns with their missing values and numbers made regular."""
        keys = set(map(identifiers.loose_key, patients))

        def overlap(ids: Iterable[str]) -> int:
            return len(keys.intersection(map(identifiers.loose_key, ids)))

        header, candidates = list(self.cells.columns), self._id_candidates()
        if len(candidates) > 1 and self._has_default_index() and set(self._column(0)) != keys:
            candidates.remove(0)
        id_index = max(candidates, key=lambda index: overlap(self._column(index)))
        ids = self._column(id_index)
        free = self.options is not None and not self.options.samples_in
        if self._says_columns() or (free and overlap(header) > overlap(ids)):
            id_index = candidates[0] if self.options and self.options.id_column else 0
            cells = self.cells.T.set_axis(self._column(id_index), axis=1)
            cells = cells[np.arange(len(header)) != id_index]
            ids = list(cells.index)
            self.notes.append("Samples are in columns.")
        else:
            cells = self.cells.loc[:, np.arange(len(header)) != id_index]
            self.notes.append(f"IDs come from column '{header[id_index] or id_index + 1}'.")
        decimal = self.options.decimal if self.options else None
        is_patient = [not _is_not_an_id(name) for name in ids]
        others = [name for name, keep in zip(ids, is_patient, strict=True) if not keep]
        identifiers.note_dropped(self.notes, others, "row(s) that name no sample")
        cells = regular_cells(
            cells.loc[is_patient, cells.columns != ""], decimal, self.origin, self.notes
        )
        return [name for name in ids if not _is_not_an_id(name)], cells

    def merge(self, cells: pd.DataFrame, patients: dict[str, list[int]]) -> pd.DataFrame:
        """One row for each patient. Where a patient's rows disagree, the cell is missing."""
        values = cells.to_numpy(object)
        merged = values[[rows[0] for rows in patients.values()]]
        disputed, repeated = set(), []
        for position, (patient, rows) in enumerate(patients.items()):
            if len(rows) > 1:
                repeated.append(patient)
                for column, name in enumerate(cells.columns):
                    stated = {cell for cell in values[rows, column] if isinstance(cell, str)}
                    disputed.update([name] if len(stated) > 1 else [])
                    merged[position, column] = stated.pop() if len(stated) == 1 else np.nan
        if repeated:
            self.notes.append(
                f"Merged the rows of {len(repeated):,} repeated ID(s): {some(sorted(repeated))}."
            )
        if disputed:
            self.notes.append(f"Where those rows disagree, {some(sorted(disputed))} is missing.")
        return pd.DataFrame(merged, pd.Index(list(patients), dtype=object), cells.columns, object)


def _is_not_an_id(name: str) -> bool:
    """Blank, a total, or one of the extra header lines of TCGA's own clinical files."""
    return name.lower() in ("", "total", "bcr_patient_barcode") or name.startswith("CDE_ID:")


def no_shared_ids(one: str, ours: Iterable[str], other: str, theirs: Iterable[str]) -> UserError:
    return UserError(
        f"{one} shares no sample ID with {other}. The first has {some(ours)}; the second has "
        f"{some(theirs)}. Check `id_column` and `samples_in`, or give the view a `sample_sheet` "
        "that maps its samples to patients."
    )


def read_table(
    source: TableInput | pd.DataFrame, patients: Iterable[str] | None = None
) -> pd.DataFrame:
    """Text cells, or NaN, indexed by ID. The IDs of `patients` are spelt as they are there.

    Rows of other patients are kept.
    """
    known = [] if patients is None else list(patients)
    table = Table.open(source)
    ids, cells = table.split(known)
    keys = identifiers.patient_keys([ids, known])
    chosen = identifiers.choose_samples(identifiers.as_samples(ids), keys, table.notes)
    names = identifiers.respell(list(chosen), known)
    if known and set(known).isdisjoint(names):
        raise no_shared_ids(table.origin, names, "the cohort", known)
    return table.merge(cells, dict(zip(names, chosen.values(), strict=True)))


def read_ids(location: str, patients: Iterable[str]) -> list[str]:
    """A list of IDs, spelt as in `patients` where they occur there, without repeats."""
    return list(dict.fromkeys(identifiers.respell(listed_ids(location), patients)))
