"""One feature under its many spellings: ESR1, esr1, `ESR1 (2099)`, ESR1|2099, ESR1_2099, 2099."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

_ENSEMBL = re.compile(r"(ENS[A-Z]*[GTP]\d{11})(?:[._]\d+)?(_PAR_Y)?", re.IGNORECASE)
_MARKED_ENTREZ = re.compile(r"(.*?)\s*(?:\((\d+)\)|\|(\d+)|\.\.(\d+)\.)")
_NUMBERED = re.compile(r"(?!(?:[a-z]{3}[-_.])?(?:mi[rR]|let)[-_.])(.+)[_.]([1-9]\d*)")
"""NAME_123, unless it is a microRNA, whose numbers are part of its name."""
_PUNCTUATION = re.compile(r"[-_.\s]+")
_NO_SYMBOL = {"", "?", "UNKNOWN", "NA", "X."}


class _Name(NamedTuple):
    spelling: str
    """The whole name, without regard to case or punctuation."""
    symbol: str
    entrez: str
    ensembl: str
    surely_entrez: bool
    """False for the number of a lone NAME_123: it tells features apart, but matches nothing."""


def _fold(text: str) -> str:
    return _PUNCTUATION.sub("-", text.strip().upper())


def _ends_in_entrez_ids(features: Sequence[str]) -> bool:
    """Whether a list is spelt SYMBOL_ENTREZ.

    One name cannot tell: ESR1_2099 looks like rna_2099. But in a list of genes nearly every
    name has a stem of its own and a number of its own, and the numbers are no mere count.
    """
    found = [match for name in features if (match := _NUMBERED.fullmatch(name.strip()))]
    if not found or len(found) < 0.8 * len(features):
        return False
    stems, numbers = {match[1] for match in found}, {int(match[2]) for match in found}
    if min(len(stems), len(numbers)) < 0.8 * len(found):
        return False
    return max(numbers) > max(3 * len(found), 99)


def _parse_one(feature: str, ends_in_entrez: bool, stems: Counter[str]) -> _Name:
    symbol, entrez, ensembl, sure = feature.strip(), "", "", True
    if match := _ENSEMBL.search(symbol):
        ensembl = (match[1] + (match[2] or "")).upper()
        symbol = (symbol[: match.start()] + symbol[match.end() :]).strip(" |_():")
    if symbol.isdecimal():
        symbol, entrez = "", symbol
    elif match := _MARKED_ENTREZ.fullmatch(symbol):
        symbol, entrez = match[1], match[2] or match[3] or match[4]
    elif (match := _NUMBERED.fullmatch(symbol)) and (
        ends_in_entrez or (stems[match[1]] == 1 and len(match[2]) > 2)
    ):
        symbol, entrez, sure = match[1], match[2], ends_in_entrez
    symbol = "" if symbol.upper() in _NO_SYMBOL else symbol
    return _Name(_fold(feature), symbol, entrez, ensembl, sure)


def _parse(features: Sequence[str]) -> list[_Name]:
    ends_in_entrez = _ends_in_entrez_ids(features)
    stems = Counter(match[1] for name in features if (match := _NUMBERED.fullmatch(name.strip())))
    names = [_parse_one(feature, ends_in_entrez, stems) for feature in features]
    numbers = [int(name.spelling) for name in names if name.spelling.isdecimal()]
    if numbers and max(numbers) <= len(features):  # positions, as an array's columns have
        return [name._replace(entrez="") if name.spelling.isdecimal() else name for name in names]
    return names


_KEYS: tuple[Callable[[_Name], str], ...] = (
    lambda name: name.spelling,
    lambda name: name.ensembl,
    lambda name: name.entrez if name.surely_entrez else "",
    lambda name: _fold(name.symbol),
)


def _conflict(one: _Name, other: _Name) -> bool:
    pairs = (one.entrez, other.entrez), (one.ensembl, other.ensembl)
    return any(mine and theirs and mine != theirs for mine, theirs in pairs)


def match_features(wanted: Sequence[str], available: Sequence[str]) -> np.ndarray:
    """For each wanted feature its index in `available`, or -1.

    The exact name wins; then the name without case or punctuation, the Ensembl ID without its
    version, the Entrez ID and the symbol. No available feature serves twice, and a key that
    several features share matches none of them, so the order of either list changes nothing.
    """
    position = {name: index for index, name in enumerate(available)}
    found = np.array([position.get(name, -1) for name in wanted], dtype=np.int64)
    if (found >= 0).all():
        return found
    ours, theirs = _parse(wanted), _parse(available)
    for key in _KEYS:
        groups: dict[str, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
        for index in np.flatnonzero(found < 0).tolist():
            groups[key(ours[index])][0].append(index)
        groups.pop("", None)
        taken = set(found.tolist())
        for index, name in enumerate(theirs):
            if index not in taken and (text := key(name)) in groups:
                groups[text][1].append(index)
        for seekers, offers in groups.values():
            if len(seekers) == len(offers) == 1 and not _conflict(
                ours[seekers[0]], theirs[offers[0]]
            ):
                found[seekers[0]] = offers[0]
    return found


def gene_symbols(features: Sequence[str]) -> list[str]:
    """Each feature's symbol as gene sets spell it (HLA-A), or its own name if it has none."""
    return [
        name.symbol.upper().replace("_", "-") or name.ensembl or feature
        for feature, name in zip(features, _parse(features), strict=True)
    ]
