"""A file's numbers as they lie in it, before orientation and alignment."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np
import pandas as pd

from dlvpm_dist.config.inputs import MatrixInput
from dlvpm_dist.data.blocks import Block, as_block, dense, spans
from dlvpm_dist.data.matrix import Piece
from dlvpm_dist.errors import UserError
from dlvpm_dist.threads import on_threads

Axis = Literal["rows", "columns"]

PIECE_BYTES = 64 << 20


def rows_per_piece(width: int) -> int:
    return max(1, PIECE_BYTES // (4 * max(1, width)))


def piece_bounds(height: int, width: int) -> list[tuple[int, int]]:
    step = rows_per_piece(width)
    return [(start, min(start + step, height)) for start in range(0, height, step)]


def allocate(height: int, width: int, origin: str) -> np.ndarray:
    """Room for a matrix that cannot be read in pieces."""
    needed, memory = 4 * height * width, os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    if needed > memory / 2:
        raise UserError(
            f"{origin}: {height:,} samples by {width:,} features in this layout must be held in "
            f"memory, and need {needed / 1e9:.1f} GB of this machine's {memory / 1e9:.1f}. "
            "Write them with samples in rows, best as Parquet, which is read in pieces."
        )
    return np.empty((height, width), np.float32)


def _rows_of(values: Any, start: int, stop: int) -> Block:
    return as_block(values[start:stop])


@dataclass
class Draft:
    origin: str
    """The file or object, for messages."""
    columns: Sequence[str]
    pieces: Sequence[Piece]
    """Each names its rows, which may yet turn out to be features. Names may repeat."""
    maybe_empty: np.ndarray
    """For each row, False if it is known to hold a number. Only the others need be read."""
    lazy: bool = True
    samples_in: Axis | None = "rows"
    corner: str = ""
    """The heading of the column that names the rows."""
    faults: dict[int, str] = field(default_factory=dict)
    """For each column that holds text, the error to raise if the column is needed."""
    absent_is_zero: bool = False
    stored_share: float | None = None
    """If the pieces are sparse, the share of cells that they store."""
    sample_sheet: str | None = None
    notes: list[str] = field(default_factory=list)
    table_options: MatrixInput | None = None
    """Set for a plain table, in which some rows, columns and numbers may be no data."""
    annotations: pd.DataFrame = field(default_factory=pd.DataFrame)
    """The columns of text, by the position of each row whose name is repeated."""
    unused_rows: set[int] = field(default_factory=set)
    unused_columns: set[int] = field(default_factory=set)

    @classmethod
    def held(
        cls, origin: str, rows: Sequence[str], columns: Sequence[str], values: Any, **rest: Any
    ) -> Draft:
        """From a dense or sparse matrix in memory."""
        sparse = hasattr(values, "tocsr")
        values = values.tocsr() if sparse else dense(values)
        pieces = [
            # Slicing a sparse matrix copies it, so that waits until the piece is read.
            Piece(
                rows[a:b],
                partial(_rows_of, values, a, b) if sparse else partial(dense, values[a:b]),
            )
            for a, b in piece_bounds(*values.shape)
        ]
        if sparse:
            rest["stored_share"] = values.nnz / max(1, len(rows) * len(columns))
        maybe_empty = np.isnan(dense(values[:, :1])).all(1)
        return cls(origin, columns, pieces, maybe_empty, lazy=sparse, **rest)

    @cached_property
    def rows(self) -> list[str]:
        return [row for piece in self.pieces for row in piece.samples]

    def with_starts(self) -> list[tuple[Piece, int, int]]:
        stops = np.cumsum([len(piece.samples) for piece in self.pieces]).tolist()
        return list(zip(self.pieces, [0, *stops], stops, strict=False))

    def transposed(self, row_names: Sequence[str]) -> Draft:
        values = allocate(len(self.columns), len(self.rows), self.origin)

        def fill(placed: tuple[Piece, int, int]) -> None:
            piece, start, stop = placed
            block, own = dense(piece.read()), values[:, start:stop]
            for rows in spans(len(block), 128):  # in tiles, to stay in the cache
                own[:, rows] = block[rows].T

        first, *others = self.with_starts()
        fill(first)  # Alone, since a packed file is unpacked at its first read.
        on_threads(fill, others)
        return Draft.held(
            self.origin,
            self.columns,
            row_names,
            values,
            sample_sheet=self.sample_sheet,
            notes=self.notes,
            table_options=self.table_options,
            unused_rows=self.unused_columns,
            unused_columns=self.unused_rows,
        )


def text_fault(origin: str, row: str, column: str, text: str) -> str:
    return (
        f"{origin}: row '{row}', column '{column}' holds '{text[:40]}', which is not a number. "
        "Mend the cell or leave it empty. To leave the column out, list it under `ignore_columns`."
    )
