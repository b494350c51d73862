"""Numbers and names as a reader sees them."""

import math
from collections.abc import Iterable, Mapping

import pandas as pd

NO_VALUE = "\N{EN DASH}"


def number(value: float, digits: int = 2) -> str:
    if math.isnan(value):
        return NO_VALUE
    text = f"{value:z.{digits}f}" if abs(value) < 1e4 else f"{value:.0e}"
    return text.replace("-", "\N{MINUS SIGN}").replace("inf", "\N{INFINITY}")


def numbers(values: Iterable[float], digits: int = 2) -> list[str]:
    return [number(value, digits) for value in values]


def interval(value: float, low: float, high: float, digits: int = 2) -> str:
    if math.isnan(value):
        return NO_VALUE
    return "{} ({} to {})".format(*numbers((value, low, high), digits))


def intervals(table: pd.DataFrame, column: str, prefix: str = "", digits: int = 2) -> list[str]:
    """Each row's `column`, with the bounds in `<prefix>low` and `<prefix>high`."""
    rows = table[[column, f"{prefix}low", f"{prefix}high"]].to_numpy(float)
    return [interval(value, low, high, digits) for value, low, high in rows]


def p_value(p: float) -> str:
    if math.isnan(p):
        return NO_VALUE
    return f"{p:.2g}" if p >= 1e-4 else f"{p:.0e}" if p > 1e-300 else "<1e-300"


def p_values(values: Iterable[float]) -> list[str]:
    return [p_value(p) for p in values]


def dlv_title(dlv: str) -> str:
    return f"DLV {dlv.removeprefix('dlv')}"


def dlv_listing(dlvs: Iterable[str]) -> str:
    """`DLVs 1, 2 and 4`."""
    names = [dlv.removeprefix("dlv") for dlv in dlvs]
    return f"DLV{'s' * (len(names) > 1)} {listing(names, 12)}"


def listing(names: Iterable[object], most: int = 6) -> str:
    """`a, b and c`."""
    texts = [str(name) for name in names]
    if len(texts) > most:
        texts = [*texts[:most], f"{len(texts) - most:,} more"]
    return " and ".join(filter(None, [", ".join(texts[:-1]), *texts[-1:]]))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def counted_dlvs(counts: Mapping[str, int]) -> str:
    """Say what `n_dlvs: auto` found."""
    tried, found = counted(counts["tried"], "DLV"), counts["found"]
    if not found:
        return (
            f"Of {tried} tried, none added anything in validation. The model has one all the same."
        )
    more = " It could judge no more, so there may be others." * (found == counts["tried"])
    return f"Of {tried} tried, {found} added something in validation.{more}"
