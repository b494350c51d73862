"""A matrix in delimited text or a worksheet, with samples on either axis.

cBioPortal, UCSC Xena, LinkedOmics, DepMap, Firehose and GEO matrices are all of this kind.
"""

import io
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from dlvpm_dist import storage
from dlvpm_dist.data.blocks import dense
from dlvpm_dist.data.matrix import Piece
from dlvpm_dist.errors import UserError, some
from dlvpm_dist.readers.draft import Draft, rows_per_piece, text_fault
from dlvpm_dist.readers.ids import headings
from dlvpm_dist.readers.ids.identifiers import note_dropped
from dlvpm_dist.readers.label_columns import Labels, find_labels
from dlvpm_dist.readers.repeats import repeated_rows
from dlvpm_dist.readers.source import Source
from dlvpm_dist.readers.text.cells import Cells
from dlvpm_dist.readers.text.content import read_range, reporting_damage
from dlvpm_dist.readers.text.grid import Grid, Span, chunks
from dlvpm_dist.readers.text.numbers import Decimal, find_decimal, plain_number

KEYS = ("samples_in", "id_column", "sheet", "decimal", "ignore_columns")

HELD_BYTES = 512 << 20
"""A table with more float32 than this is not kept, but read again piece by piece."""
_PROBED_COLUMNS = 8
_SECOND_HEADERS = ("composite element ref", "gene_id")
_NOT_DATA = {
    *("total", "grand total", *_SECOND_HEADERS),
    *("n_unmapped", "n_multimapping", "n_nofeature", "n_ambiguous"),
    *("__no_feature", "__ambiguous", "__too_low_aqual", "__not_aligned", "__alignment_not_unique"),
}
_LIKE_A_NUMBER = re.compile(r"[-+(<>$\u2212]?\s?[.,]?\d[\d.,' ]*([eE][-+]?\d+)?[^\d]{0,12}$")
# How mass spectrometry's search engines mark decoys and contaminants.
_DECOYS = ("REV__", "CON__", "Cont_", "contam_", "rev_sp|")
_DECOY_FLAGS = {"reverse", "potentialcontaminant", "contaminant", "onlyidentifiedbysite"}


class _Rows(NamedTuple):
    names: list[str]
    values: np.ndarray
    texts: dict[int, tuple[str, str]]
    """For each column that holds text, the first such row's name and the text."""
    skipped: list[str]


@dataclass(frozen=True)
class _Parser:
    grid: Grid
    labels: Labels
    columns: np.ndarray
    decimal: Decimal
    skip: Collection[str]
    flags: Collection[int]
    """Columns in which a plus sign marks a row that is no data."""
    faulty: Collection[int] = ()
    """Columns already known to hold text. If reading goes on, nobody needs them."""

    def names(self, cells: Cells) -> tuple[list[str], np.ndarray]:
        """Give the rows' names, and mark those that are data."""
        names = self.labels.names(cells.column)
        odd = [n.lower() in _NOT_DATA or n in self.skip or n.startswith(_DECOYS) for n in names]
        flagged = (np.array(cells.column(flag), object) == "+" for flag in self.flags)
        return names, ~np.any([np.array(odd, bool), *flagged], axis=0)

    def annotations(self, columns: Sequence[int], rows: Sequence[int]) -> pd.DataFrame:
        """Read some columns again as text, for some of the rows that are data."""

        def pick(cells: Cells) -> np.ndarray:
            return np.array([*map(cells.column, columns)], object).T[self.names(cells)[1]]

        texts = np.concatenate([part for _, part in self.grid.map(pick)])[rows]
        table = pd.DataFrame(texts, rows, [self.grid.header[column] for column in columns])
        return table.loc[:, ~table.columns.duplicated()]

    def parse(self, cells: Cells, most_columns: int | None = None) -> _Rows:
        names, is_data = self.names(cells)
        columns = self.columns[:most_columns]
        wanted = np.zeros(cells.width, bool)
        wanted[columns] = True
        values, odd = cells.numbers(wanted & is_data[:, None], self.decimal)
        firsts = odd[np.unique(odd % cells.width, return_index=True)[1]]
        texts = {
            position % cells.width: (names[position // cells.width], text)
            for position, text in zip(firsts.tolist(), cells.at(firsts), strict=True)
        }
        is_run = len(columns) and columns[-1] - columns[0] + 1 == len(columns)
        values = values[:, columns[0] : columns[-1] + 1] if is_run else values[:, columns]
        if is_data.all():
            return _Rows(names, values, texts, [])
        kept, skipped = ([names[row] for row in np.flatnonzero(m)] for m in (is_data, ~is_data))
        return _Rows(kept, values[is_data], texts, skipped)

    def fault(self, column: int, row: str, text: str) -> str:
        message = text_fault(self.grid.location, row, self.grid.header[column], text)
        if plain_number(text, ".") or plain_number(text, ","):
            message += ' If the comma or point is the trouble, set `decimal` to "," or ".".'
        return message

    def read_span(self, span: Span) -> np.ndarray:
        grid, blocks = self.grid, []
        with reporting_damage(grid.location):
            for text in chunks(io.BytesIO(read_range(grid.location, *span))):
                rows = self.parse(
                    Cells.from_text(text, grid.separator, len(grid.header), grid.location)
                )
                for column, (row, cell) in rows.texts.items():
                    if column not in self.faulty:
                        raise UserError(self.fault(column, row, cell))
                blocks.append(rows.values)
        return np.concatenate(blocks)


def recognises(source: Source) -> bool:
    return source.is_grid


def read(source: Source) -> Draft:
    return read_matrix(source, "a table")


def _pieces(parser: _Parser, parts: Sequence[tuple[Span, list[str]]]) -> list[Piece]:
    """Neighbouring stretches of text, joined up to the size of a piece."""
    groups: list[tuple[Span, list[str]]] = []
    for span, names in parts:
        if groups and len(groups[-1][1]) + len(names) <= rows_per_piece(len(parser.columns)):
            groups[-1][1].extend(names)
            groups[-1] = (groups[-1][0][0], span[1]), groups[-1][1]
        else:
            groups.append((span, list(names)))
    return [Piece(names, partial(parser.read_span, span)) for span, names in groups]


def _refuse_second_header(grid: Grid, labels: Labels, columns: Sequence[int]) -> None:
    """Firehose's RSEM files give each sample a count and a fraction, which must not be averaged."""
    if grid.top and grid.top[0][labels.main].lower() in _SECOND_HEADERS:
        kinds = sorted({grid.top[0][index] for index in columns})
        if len(kinds) > 1:
            raise UserError(
                f"{grid.location} has several kinds of column for each sample: {some(kinds)}. "
                "Keep one kind, or download the normalised file."
            )


def read_matrix(
    source: Source, kind: str, labels: Labels | None = None, skip: Collection[str] = ()
) -> Draft:
    """`labels` says which columns hold no data, if the format does, and `skip` which rows."""
    grid, options, notes = source.grid, source.options, [f"Read as {kind}."]
    labels = labels or find_labels(grid.header, grid.top, options.id_column, grid.location)
    ignored = headings.ignored_columns(grid.header, options.ignore_columns, grid.location)
    flags = {i for i, name in enumerate(grid.header) if headings.fold(name) in _DECOY_FLAGS}
    left_out = (ignored | flags | labels.annotations) - {labels.main}
    columns = [i for i in range(len(grid.header)) if i != labels.main and i not in left_out]
    _refuse_second_header(grid, labels, columns)
    sample = (row[index] for row in grid.top for index in columns[:2000])
    decimal = options.decimal or find_decimal(sample, grid.location)
    notes += ["The decimal mark is a comma."] if decimal == "," else []
    parser = _Parser(replace(grid, top=[]), labels, np.array(columns, int), decimal, skip, flags)

    parts: list[tuple[Span, list[str]]] = []
    blocks, maybe_empty, skipped = [], [np.zeros(0, bool)], []
    texts: dict[int, tuple[str, str]] = {}
    has_numbers, size, lazy = np.zeros(len(columns), bool), 0, False

    # A file that is sure to be read again is judged by fewer of its first rows.
    is_huge = storage.info(grid.location).size > 4 * HELD_BYTES
    most_held = HELD_BYTES // 16 if is_huge else HELD_BYTES

    def parse(cells: Cells) -> _Rows:
        """Once the table proves large, only the IDs and a few cells of each row."""
        return parser.parse(cells, _PROBED_COLUMNS if lazy else None)

    for span, rows in grid.map(parse):
        parts.append((span, rows.names))
        skipped += rows.skipped
        texts = rows.texts | texts if rows.texts else texts
        maybe_empty.append(np.isnan(rows.values[:, :_PROBED_COLUMNS]).all(1))
        if not lazy:
            blocks.append(rows.values)
            if not has_numbers.all():
                has_numbers |= ~np.isnan(rows.values).all(0)
            size += rows.values.nbytes
            lazy = size > most_held and grid.sheet is None

    # A column of words is an annotation. One of `12 mg` or `<0.1` is a measurement gone wrong.
    wordy = {
        column
        for column, numeric in zip(columns, has_numbers, strict=True)
        if not numeric and column in texts and not _LIKE_A_NUMBER.match(texts[column][1])
    }
    if 2 * len(wordy) > len(columns):
        raise UserError(
            f"{grid.location}: most columns hold text, not numbers "
            f"({some(grid.header[index] for index in sorted(wordy))}). Check that this is the "
            "view's file, and list any annotations under `ignore_columns`. If it has a row for "
            "each sample and feature, set `format: long`."
        )
    names = [name for _, part in parts for name in part]
    row_numbers = {0} if headings.fold(grid.header[0]) in headings.UNNAMED else set()
    described = sorted((left_out | wordy) - ignored - row_numbers)
    repeated = repeated_rows(names) if described else []
    blank = {c for c, n in zip(columns, has_numbers, strict=True) if not (n or grid.header[c])}
    note_dropped(notes, [grid.header[i] for i in left_out | wordy], "column(s) of annotations")
    note_dropped(notes, skipped, "row(s) of totals, headings, decoys or contaminants")
    keep = np.array([column not in wordy and column not in blank for column in columns], bool)
    parser = replace(parser, columns=parser.columns[keep], faulty=set(texts))
    kept = parser.columns.tolist()
    headers = [grid.header[index] for index in kept]
    faults = {i: parser.fault(c, *texts[c]) for i, c in enumerate(kept) if c in texts}
    if lazy:
        pieces = _pieces(parser, parts)
    else:
        pieces = [
            Piece(names, partial(dense, values if keep.all() else values[:, keep]))
            for (_, names), values in zip(parts, blocks, strict=True)
        ]
    return Draft(
        grid.location,
        headers,
        pieces,
        np.concatenate(maybe_empty),
        lazy=lazy,
        samples_in=None,
        corner=grid.header[labels.main],
        faults=faults,
        notes=notes,
        annotations=parser.annotations(described, repeated) if repeated else pd.DataFrame(),
    )
