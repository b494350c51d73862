"""A text file or a worksheet as a header and rows of cells, whatever lies above the table."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import takewhile
from typing import IO

import numpy as np
import pandas as pd

from dlvpm_dist.errors import UserError
from dlvpm_dist.readers.text.cells import COMMENT_MARKS, Cells, split_rows
from dlvpm_dist.readers.text.content import kind_of, open_content, reporting_damage
from dlvpm_dist.readers.text.numbers import is_numeric
from dlvpm_dist.readers.text.words import tidy
from dlvpm_dist.readers.text.workbook import read_sheet
from dlvpm_dist.threads import n_threads

Span = tuple[int, int]

CHUNK_BYTES = 1 << 19
"""Small enough that a chunk's offsets and values stay in the processor's cache."""
_TOP_ROWS = 30
_QUOTED = re.compile(r'"[^"]*"')
_GCT_VERSION = re.compile(r"#1\.[23][\s,;]*")


def chunks(stream: IO[bytes]) -> Iterator[bytes]:
    """The stream cut between lines, and not inside a quoted cell."""
    parts: list[bytes] = []
    while more := stream.read(CHUNK_BYTES):
        parts.append(more)
        if b"\n" not in more and b"\r" not in more:  # Joining now would take quadratic time.
            continue
        text = b"".join(parts)
        cut = text.rfind(b"\n") + 1 or text.rfind(b"\r", 0, -1) + 1
        in_quotes = b'"' in text and text.count(b'"', 0, cut) % 2
        if cut and not (in_quotes and cut < 16 * CHUNK_BYTES):  # beyond that the quote is a stray
            yield text[:cut]
            parts = [text[cut:]]
    if text := b"".join(parts):
        yield text


@dataclass(frozen=True)
class Grid:
    location: str
    preamble: list[str]
    """The lines above the header."""
    header: list[str]
    top: list[list[str]]
    """The first few rows, from which the layout is judged."""
    separator: str = ""
    body_start: int = 0
    sheet: Cells | None = None
    """A worksheet's rows. A text file is read when asked."""

    def map[Result](self, function: Callable[[Cells], Result]) -> Iterator[tuple[Span, Result]]:
        """Apply a function to each stretch of rows on a few threads, and yield in file order."""
        if self.sheet is not None:
            yield (0, 0), function(self.sheet)
            return

        def located(stream: IO[bytes]) -> Iterator[tuple[Span, bytes]]:
            start = len(stream.read(self.body_start))
            for text in chunks(stream):
                yield (start, start := start + len(text)), text

        def work(chunk: tuple[Span, bytes]) -> tuple[Span, Result]:
            span, text = chunk
            cells = Cells.from_text(text, self.separator, len(self.header), self.location)
            return span, function(cells)

        threads = n_threads()
        with open_content(self.location) as stream, ThreadPoolExecutor(threads) as pool:
            yield from pool.map(work, located(stream), buffersize=2 * threads)

    def to_frame(self, columns: Sequence[int] | None = None) -> pd.DataFrame:
        """Some or all columns as text, without the rows that are blank in all of them."""
        chosen = np.arange(len(self.header)) if columns is None else np.array(columns)

        def pick(cells: Cells) -> list[str]:
            return cells.at((np.arange(len(cells))[:, None] * cells.width + chosen).ravel())

        texts = [text for _, picked in self.map(pick) for text in picked]
        table = np.array(texts, object).reshape(-1, len(chosen))
        return pd.DataFrame(table[(table != "").any(1)], columns=[self.header[i] for i in chosen])


def is_gct(lines: Sequence[str]) -> bool:
    return bool(lines and _GCT_VERSION.fullmatch(lines[0]))


def _is_comment(line: str) -> bool:
    return line.lstrip('"').startswith((*COMMENT_MARKS, "sep="))


def _find_separator(lines: Iterable[str]) -> str:
    """The separator that occurs equally often on the most lines."""
    text = "\n".join(line for line in lines if line.strip() and not _is_comment(line))
    text = _QUOTED.sub("q", text)
    bare = text.split("\n")

    def agreement(separator: str) -> int:
        counts = Counter(line.count(separator) for line in bare)
        counts[bare[0].count(separator) + 1] += 1  # R leaves the header one cell short
        return max(lines for count, lines in counts.items() if count) if separator in text else 0

    best = max("\t;,", key=agreement)
    if agreement(best) > len(bare) // 3:
        return best
    return next((mark for mark in " |" if agreement(mark) >= len(bare)), best)


def _length(row: Sequence[str]) -> int:
    """Without the empty cells at its end."""
    return next((index + 1 for index in reversed(range(len(row))) if row[index].strip()), 0)


def _mostly_numbers(row: Sequence[str]) -> bool:
    cells = [cell for cell in row[1:50] if cell.strip()]
    return 2 * sum(map(is_numeric, cells)) > len(cells)


def _find_header(rows: Sequence[Sequence[str]], origin: str) -> int:
    """The first row that is no comment, title or sparse line of group names."""
    filled = {
        index: count
        for index, row in enumerate(rows)
        if row and not _is_comment(row[0]) and (count := sum(map(bool, map(str.strip, row))))
    }
    if rows and is_gct(["".join(rows[0])]):
        filled.pop(1, None)
    if not filled:
        raise UserError(f"{origin} is empty. Check that the download or export finished.")
    widest, order = max(filled.values()), list(filled)
    for index, following in zip(order, [*order[1:], order[-1]], strict=True):
        names_one_column = widest == 2 and _mostly_numbers(rows[following])
        if 2 * filled[index] > widest or names_one_column:
            break
    above = rows[index - 1] if index else []
    commented_out = len(above) == len(rows[index]) > 1 and all(above) and _is_comment(above[0])
    if commented_out and _mostly_numbers(rows[index]) and not _mostly_numbers(above):
        return index - 1
    return index


def _layout(rows: list[list[str]], index: int) -> tuple[list[str], list[list[str]]]:
    """The header and the rows just below it, all of one width."""
    header = [tidy(cell) for cell in rows[index][: _length(rows[index])]]
    header[0] = header[0].lstrip("# ")
    top = [row for row in rows[index + 1 : index + 1 + _TOP_ROWS] if _length(row)]
    if top:
        width = Counter(map(len, top)).most_common(1)[0][0]
        unnamed = max(map(_length, top)) > len(header)
        if unnamed and width == len(rows[index]) + 1:
            header.insert(0, "")  # R gives its row names no heading
        header += [""] * (width - len(header)) if width <= len(rows[index]) + 1 else []
    return header, [row for row in top if len(row) == len(header)]


def _top_lines(location: str) -> list[bytes]:
    """The lines down to a little below the header: fewer if they are very long."""
    lines: list[bytes] = []
    rows = size = 0
    with open_content(location) as stream:
        for text in chunks(stream):
            for line in text.splitlines(keepends=True):
                lines.append(line)
                rows += not line.startswith((b"#", b"!"))
                size += len(line)
                enough = rows > 2 * _TOP_ROWS or (rows > 5 and size > CHUNK_BYTES)
                if enough and (sum(line.count(b'"') for line in lines) % 2 == 0 or rows > 200):
                    return lines
    return lines


def open_grid(location: str, sheet: str | None = None) -> Grid:
    if kind_of(location) == "workbook":
        rows = read_sheet(location, sheet)
        index = _find_header(rows[: 2 * _TOP_ROWS], location)
        header, top = _layout(rows, index)
        preamble = ["\t".join(row).strip() for row in rows[:index]]
        return Grid(
            location, preamble, header, top, sheet=Cells.from_rows(rows[index + 1 :], len(header))
        )
    raw = _top_lines(location)
    with reporting_damage(location):
        lines = [line.decode("utf-8-sig").rstrip("\r\n") for line in raw]
    separator = _find_separator(lines)
    # A comment may hold anything, such as a lone quote, so only the table goes to the CSV parser.
    first = len(list(takewhile(_is_comment, lines)))
    rows = [line.split(separator) for line in lines[:first]]
    rows += split_rows("\n".join(lines[first:]) + "\n", separator, location)
    index = _find_header(rows, location)
    used = index + 1 + sum(cell.count("\n") for row in rows[: index + 1] for cell in row)
    header, top = _layout(rows, index)
    return Grid(location, lines[:index], header, top, separator, sum(map(len, raw[:used])))
