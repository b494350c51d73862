"""Which spellings name one patient, and which of a patient's samples stands for them."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from dlvpm_dist.errors import some

_BARCODE = re.compile(
    r"(TCGA|TARGET)[-._]([0-9A-Z]{2})[-._]([0-9A-Z]{4,10})"
    r"(?:[-._](\d\d)[A-Z]?(?:[-._].*)?)?",
    re.IGNORECASE,
)
_CHANGED_BY_R = re.compile(r"[^\w.]")
_WHOLE_NUMBER = re.compile(r"\d+\.0")

PRIMARY, UNSTATED, RECURRENT, METASTATIC, CULTURED, NORMAL = range(6)
_RANK_OF_CODE = {
    **dict.fromkeys((1, 3, 9), PRIMARY),
    **dict.fromkeys((2, 4, 5, 8, 40, 41, 42), RECURRENT),
    **dict.fromkeys((6, 7), METASTATIC),
    **dict.fromkeys((50, 60, 61, 85, 86), CULTURED),
    **dict.fromkeys(range(10, 30), NORMAL),
}
_RANK_OF_WORD = {
    r"(?<![a-z])(?<!non.)normal": NORMAL,
    r"xenograft|pdx|cell.?line|organoid|cancer model": CULTURED,
    "metasta": METASTATIC,
    "recurr|relapse": RECURRENT,
    "additional": RECURRENT,
    "primary": PRIMARY,
}


class Sample(NamedTuple):
    """Sorts so that the sample to prefer comes first."""

    rank: int
    name: str
    patient: str
    """As the file spells it. It may be a whole barcode."""


def patient_barcode(name: str) -> str | None:
    match = _BARCODE.fullmatch(name)
    return "-".join(match.groups()[:3]).upper() if match else None


def rank_of(name: str, sample_type: str = "") -> int:
    for word, rank in _RANK_OF_WORD.items() if sample_type else ():
        if re.search(word, sample_type.lower()):
            return rank
    match = _BARCODE.fullmatch(name)
    return _RANK_OF_CODE.get(int(match[4]), UNSTATED) if match and match[4] else UNSTATED


def as_samples(names: Iterable[str]) -> list[Sample]:
    return [Sample(rank_of(name), name, name) for name in names]


def loose_key(name: str) -> str:
    """Equal for two spellings of an ID: barcodes of any length, either case, R's dots and X."""
    if barcode := patient_barcode(name):
        return barcode
    if _WHOLE_NUMBER.fullmatch(name):
        return name[:-2]
    key = _CHANGED_BY_R.sub(".", name).upper()
    return key[1:] if key[:1] == "X" and key[1:2].isdigit() else key


def patient_keys(sources: Sequence[Iterable[str]]) -> dict[str, object]:
    """A key for each spelling. IDs that any one file tells apart, such as a1 and A1, stay apart."""
    spellings = [set(source) for source in sources]
    loose = {name: loose_key(name) for name in set().union(*spellings)}
    clashing = set()
    for names in spellings:
        seen = set()
        for name in names:
            if loose[name] in seen and not patient_barcode(name):
                clashing.add(loose[name])
            seen.add(loose[name])
    return {name: (name,) if key in clashing else key for name, key in loose.items()}


def choose_samples(
    samples: Sequence[Sample], keys: dict[str, object], notes: list[str]
) -> dict[str, list[int]]:
    """For each patient, in file order, the positions that hold the sample that stands for them."""
    one_each = len({keys[sample.patient] for sample in samples}) == len(samples)
    if one_each and all(sample.rank != NORMAL for sample in samples):
        return {sample.patient: [position] for position, sample in enumerate(samples)}
    has_tumours = any(sample.rank != NORMAL for sample in samples)
    best: dict[object, Sample] = {}
    for sample in samples:
        if sample.rank != NORMAL or not has_tumours:
            key = keys[sample.patient]
            best[key] = min(sample, best.get(key, sample))
    chosen: dict[str, list[int]] = defaultdict(list)
    normal: list[str] = []
    surplus: list[str] = []
    for position, sample in enumerate(samples):
        if best.get(keys[sample.patient]) == sample:
            chosen[sample.patient].append(position)
        else:
            (normal if sample.rank == NORMAL else surplus).append(sample.name)
    note_dropped(notes, normal, "normal sample(s)")
    note_dropped(
        notes,
        surplus,
        "further sample(s) of a patient (kept: primary before recurrent before metastatic "
        "before cultured, then the first in alphabetical order)",
    )
    return dict(chosen)


def note_dropped(notes: list[str], names: Sequence[str], what: str) -> None:
    if names:
        named = some(sorted(filter(None, names)))
        notes.append(f"Dropped {len(names):,} {what}{': ' if named else ''}{named}.")


def common_names(sources: Sequence[Iterable[str]], keys: dict[str, object]) -> dict[str, str]:
    """The one ID for each spelling. It is the user's own unless the files disagree."""
    distinct = set().union(*sources)
    if len({keys[name] for name in distinct}) == len(distinct):
        return {name: name for name in distinct}
    spellings: dict[object, list[str]] = defaultdict(list)
    for name in distinct:
        spellings[keys[name]].append(name)
    barcodes_differ = any(len(n) > 1 and patient_barcode(n[0]) for n in spellings.values())
    common = {}
    for names in spellings.values():
        least_mangled = min(names, key=lambda name: (len(name), name.count("."), name))
        barcode = patient_barcode(least_mangled) if barcodes_differ else None
        common.update(dict.fromkeys(names, barcode or least_mangled))
    return common


def respell(names: Sequence[str], patients: Iterable[str]) -> list[str]:
    """Each name as the cohort spells it, or unchanged if the cohort lacks it."""
    known = set(patients)
    if known.issuperset(names):
        return list(names)
    keys = patient_keys([names, known])
    by_key = {keys[patient]: patient for patient in sorted(known)}
    return [name if name in known else by_key.get(keys[name], name) for name in names]
