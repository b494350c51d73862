"""Delimited text cut into cells and turned into numbers, with no cost for each column.

CSV libraries build an array for each column, which dominates at 60,000 columns. Here a stretch of
text is one Arrow string array, made without a copy, in which cells alternate with the gaps between
them. The gaps are marked null, so a single cast converts every number.
"""

import csv
import io
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dlvpm_dist.errors import UserError
from dlvpm_dist.readers.text.numbers import PLAIN, Decimal, matrix_value
from dlvpm_dist.readers.text.words import tidy

COMMENT_MARKS = ("#", "!")
_NEWLINE, _QUOTE, _ZERO = b'\n"0'
_SWAP_MARKS = bytes.maketrans(b".,", b",.")


def with_newlines(text: bytes) -> bytes:
    """Every line, the last too, ends in a line feed."""
    if b"\r" in text:
        text = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return text if text.endswith(b"\n") else text + b"\n"


def split_rows(text: str, separator: str, origin: str) -> list[list[str]]:
    """One row of cells for each record, blank ones included."""
    if '"' in text:
        lines, padded = io.StringIO(text), separator != " "
        try:
            return list(
                csv.reader(lines, delimiter=separator, skipinitialspace=padded, strict=True)
            )
        except csv.Error as error:
            if separator != "\t":  # between tabs, a stray quote is ordinary text
                raise UserError(
                    f"{origin}: a quoted cell is not closed properly ({error}). "
                    "Mend it, or download the file again if it is truncated."
                ) from error
    return [line.split(separator) for line in text.removesuffix("\n").split("\n")]


@dataclass(frozen=True)
class Cells:
    """A rectangle of cells within `text`."""

    text: bytes
    offsets: np.ndarray
    """Each cell's start and end, row by row, and then the length of the text."""
    width: int

    @classmethod
    def from_rows(cls, rows: Sequence[Sequence[str]], width: int) -> Cells:
        encoded = [cell.strip().encode() for row in rows for cell in row]
        bounds = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
        return cls(b"".join(encoded) + b"\n", np.repeat(bounds, 2)[1:], width)

    @classmethod
    def from_text(cls, text: bytes, separator: str, width: int, origin: str) -> Cells:
        text = with_newlines(text)
        offsets = _regular_offsets(text, ord(separator), width)
        if offsets is not None:
            return cls(text, offsets, width)
        rows = []
        for row in split_rows(text.decode(), separator, origin):
            is_comment = len(row) != width and row[:1] and row[0].startswith(COMMENT_MARKS)
            if is_comment or not any(map(str.strip, row)):
                continue
            if len(row) < width or any(map(str.strip, row[width:])):
                cause = (
                    "The file may be truncated" if len(row) < width else "A cell may need quotes"
                )
                raise UserError(
                    f"{origin}: the row that starts '{row[0][:40]}' has {len(row):,} cell(s), but "
                    f"the header has {width:,}. {cause}; mend the row or download the file again."
                )
            rows.append(row[:width])
        return cls.from_rows(rows, width)

    def __len__(self) -> int:
        return len(self.offsets) // (2 * self.width)

    def _strings(self, text: bytes, chosen: np.ndarray | None = None) -> pa.Array:
        valid = None
        if chosen is not None:  # a little-endian 1 in 16 bits is the pair of flags (cell, no gap)
            flags = chosen.astype("<u2").view(np.uint8)
            valid = pa.py_buffer(np.packbits(flags, bitorder="little"))
        buffers = pa.py_buffer(self.offsets), pa.py_buffer(text)
        return pa.StringArray.from_buffers(len(self.offsets) - 1, *buffers, valid)

    def at(self, positions: np.ndarray) -> list[str]:
        """The cells at positions that count along the rows."""
        return [tidy(cell) for cell in self._strings(self.text).take(2 * positions).to_pylist()]

    def column(self, index: int) -> list[str]:
        return self.at(np.arange(len(self)) * self.width + index)

    def numbers(self, wanted: np.ndarray, decimal: Decimal) -> tuple[np.ndarray, np.ndarray]:
        """The cells as float32 [rows, width], and the positions of those that hold text.

        `wanted` is a mask that broadcasts to that shape. All other cells come back as NaN.
        """
        if not len(self):
            return np.empty((0, self.width), np.float32), np.empty(0, int)
        text = self.text.translate(_SWAP_MARKS) if decimal == "," else self.text
        starts, ends = self.offsets[:-1:2], self.offsets[1::2]
        filled = ((ends > starts).reshape(-1, self.width) & wanted).ravel()
        plain = filled & (np.frombuffer(text, np.uint8).take(ends - 1) - _ZERO < 10)
        try:
            numbers = self._strings(text, plain).cast(pa.float64())
        except pa.ArrowInvalid:
            matches = pc.match_substring_regex(self._strings(text), f"^{PLAIN}$")
            plain &= matches.to_numpy(zero_copy_only=False)[::2]
            numbers = self._strings(text, plain).cast(pa.float64())
        with np.errstate(over="ignore", invalid="ignore"):
            values = np.frombuffer(numbers.buffers()[1], np.float64)[: 2 * len(ends) : 2].astype(
                np.float32
            )
        values[~plain] = np.nan
        odd = np.flatnonzero(filled & ~plain)
        if len(odd):
            words = self._strings(self.text).take(2 * odd).dictionary_encode()
            meanings = [matrix_value(word, decimal) for word in words.dictionary.to_pylist()]
            codes = words.indices.to_numpy()
            values[odd] = np.array(meanings, np.float32)[codes]
            odd = odd[np.array([meaning is None for meaning in meanings])[codes]]
        return values.reshape(-1, self.width), odd


def _regular_offsets(text: bytes, separator: int, width: int) -> np.ndarray | None:
    """None unless every line has `width` cells and any quotes enclose whole, simple cells."""
    characters = np.frombuffer(text, np.uint8)
    newlines = characters == _NEWLINE
    ends = np.flatnonzero(newlines | (characters == separator))
    if len(ends) != width * np.count_nonzero(newlines):
        return None
    if not newlines[ends[width - 1 :: width]].all():
        return None
    offsets = np.zeros(2 * len(ends) + 1, np.int32)
    offsets[1::2] = ends
    np.add(offsets[1::2], 1, out=offsets[2::2])
    if b'"' in text:
        starts = offsets[:-1:2]
        opened = np.flatnonzero(characters.take(starts) == _QUOTE)
        closed = (characters[ends[opened] - 1] == _QUOTE) & (ends[opened] - starts[opened] > 1)
        if not closed.all() or 2 * len(opened) != np.count_nonzero(characters == _QUOTE):
            return None
        offsets[2 * opened] += 1
        offsets[2 * opened + 1] -= 1
    return offsets
