"""Numbers and missing values as people write them."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Literal

import numpy as np

from dlvpm_dist.errors import UserError

Decimal = Literal[".", ","] | None
"""None while nothing has shown which mark the file uses."""

PLAIN = r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_PLAIN = re.compile(PLAIN)
_SPACED = re.compile(r"[-+]?[1-9]\d{0,2}(?:[ ']\d{3})+(?:\.\d+)?")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?")
_SWAP_MARKS = str.maketrans(".,", ",.")
_INFINITY = re.compile(r"[-+]?inf(inity)?", re.IGNORECASE)
_MISSING = {
    *("", ".", "--", "'--", "na", "n/a", "#n/a", "<na>", "nan", "-nan", "nat", "null"),
    *("[not available]", "[not applicable]", "[not evaluated]", "[not reported]"),
    *("[unknown]", "[discrepancy]", "[pending]"),
}


def is_missing(text: str) -> bool:
    """A lone dash, None and Unknown are not: in clinical data they can be findings."""
    return text.strip().lower() in _MISSING


def is_infinity(text: str) -> bool:
    return _INFINITY.fullmatch(text.strip()) is not None


def plain_number(text: str, decimal: Decimal = ".") -> str | None:
    """The number as `float` reads it, or None if the text is not one."""
    text = unicodedata.normalize("NFKC", text).strip().replace("\u2212", "-")
    if decimal == ",":
        text = text.translate(_SWAP_MARKS)
    if _PLAIN.fullmatch(text):
        return text
    if _SPACED.fullmatch(text) or (_GROUPED.fullmatch(text) and (decimal or "." in text)):
        return re.sub("[ ',]", "", text)
    return None


def matrix_value(text: str, decimal: Decimal) -> float | None:
    """A cell of a view: NaN if it is missing, None if it is text."""
    word = text.strip().lower()
    if is_missing(word) or word in ("none", "-"):
        return np.nan
    if word in ("true", "false"):
        return float(word == "true")
    number = word if is_infinity(word) else plain_number(text, decimal)
    return None if number is None else float(number)


def is_numeric(text: str) -> bool:
    return bool(plain_number(text) or plain_number(text, ","))


def find_decimal(cells: Iterable[str], origin: str) -> Decimal:
    """The mark that some cell proves. 1,234 alone proves nothing, and is refused."""
    proved: Decimal = None
    doubtful = None
    for text in cells:
        if "." not in text and "," not in text:
            continue
        with_point, with_comma = plain_number(text, "."), plain_number(text, ",")
        if with_point and not with_comma:
            return "."
        if with_comma and not with_point:
            proved = ","
        elif with_point and "," in text:
            doubtful = text
    if doubtful and not proved:
        raise UserError(
            f"{origin}: the comma in '{doubtful}' may mark decimals or thousands. "
            'Set `decimal: ","` or `decimal: "."` beside its path.'
        )
    return proved


def as_text(value: object) -> str:
    """A typed cell as a text file would hold it. 12.0 is 12, since IDs often arrive as floats."""
    if isinstance(value, bytes):
        return value.decode()
    if isinstance(value, float | np.floating):
        return "" if np.isnan(value) else str(value).removesuffix(".0")
    return "" if value is None else str(value)
