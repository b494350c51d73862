"""A patient table's cells, with one spelling for each number, category and missing value."""

import re
from collections import Counter

import numpy as np
import pandas as pd

from dlvpm_dist.errors import UserError, some
from dlvpm_dist.readers.text import numbers
from dlvpm_dist.readers.text.words import one_spelling

_ZERO_DECIMALS = re.compile(r"(?<=\d)\.0+$")


def _is_number(text: str) -> bool:
    return numbers.is_numeric(text) or numbers.is_infinity(text)


def _number_spellings(
    name: str, counts: Counter[str], decimal: numbers.Decimal, notes: list[str]
) -> dict[str, str]:
    if infinite := sorted(filter(numbers.is_infinity, counts)):
        notes.append(f"Column '{name}': {some(infinite)} counts as missing.")
    return {
        text: _ZERO_DECIMALS.sub("", numbers.plain_number(text, decimal) or text)
        for text in counts
        if text not in infinite
    }


def regular_cells(
    cells: pd.DataFrame, decimal: numbers.Decimal, origin: str, notes: list[str]
) -> pd.DataFrame:
    """Cells stay text, with NaN for a missing one. Leading zeros stay too."""
    if cells.columns.has_duplicates:
        twice = cells.columns[cells.columns.duplicated()]
        raise UserError(f"{origin} has two columns headed {some(twice)}. Rename one.")
    counts = {
        name: Counter({t: n for t, n in Counter(cells[name]).items() if not numbers.is_missing(t)})
        for name in cells
    }
    words = {name: [t for t in column if not _is_number(t)] for name, column in counts.items()}
    numeric = [name for name in counts if 2 * len(words[name]) < len(counts[name])]
    evidence = (text for name in numeric for text in counts[name])
    decimal = decimal or numbers.find_decimal(evidence, origin)
    regular = {}
    for name, column in counts.items():
        if name in numeric:
            spelling = _number_spellings(name, column, decimal, notes)
            if words[name]:
                notes.append(
                    f"Column '{name}' has text among numbers: {some(sorted(words[name]))}."
                )
        else:
            spelling = one_spelling(column)
            if changed := sorted(text for text in column if spelling[text] != text):
                notes.append(f"Column '{name}': {some(changed)} took the commoner spelling.")
        regular[name] = np.array([spelling.get(text, np.nan) for text in cells[name]], object)
    return pd.DataFrame(regular, range(len(cells)), dtype=object)
