"""A table that says whose each sample is: GDC's sheet, cBioPortal's sample file, or any map."""

from collections.abc import Sequence

import pandas as pd

from dlvpm_dist.errors import UserError, some
from dlvpm_dist.readers.ids import headings
from dlvpm_dist.readers.ids.identifiers import Sample, rank_of, respell

_SAMPLE_TYPE = ("sampletype", "tissuetype", "tumordescriptor")


def _without_repeats(cell: str) -> str:
    """GDC writes a case once for each of its pooled samples: `C3L-00001, C3L-00001`."""
    return ", ".join(dict.fromkeys(cell.split(", ")))


def look_up_samples(sheet: pd.DataFrame, location: str, names: Sequence[str]) -> list[Sample]:
    header, sheet = list(sheet.columns), sheet.fillna("")
    columns = [sheet.iloc[:, index].tolist() for index in range(len(header))]
    patient = headings.find_column(header, (*headings.PATIENT, "primary"))
    others = [index for index in range(len(header)) if index != patient]
    if (patient is None and len(others) != 2) or not others:
        raise UserError(
            f"{location} needs a column of sample IDs and a column headed `patient`. "
            f"It has: {some(header, 12)}."
        )
    spelt = {index: respell(columns[index], names) for index in others}
    sample = max(others, key=lambda index: len(set(names).intersection(spelt[index])))
    patient = 1 - sample if patient is None else patient
    own_id = headings.find_column(header, ["sampleid"])
    types = [
        column
        for name, column in zip(header, columns, strict=True)
        if headings.fold(name) in _SAMPLE_TYPE
    ]

    # Two barcodes of one patient match each other loosely, so an exact spelling is taken first.
    exact = set(columns[sample]).intersection(names)
    found: dict[str, Sample] = {}
    for row, name in enumerate(spelt[sample]):
        owner = _without_repeats(columns[patient][row])
        if not owner or (name in exact and name != columns[sample][row]):
            continue
        label = name if own_id is None or own_id == sample else f"{columns[own_id][row]} ({name})"
        rank = rank_of(label.partition(" ")[0], " ".join(column[row] for column in types))
        entry = Sample(rank, label, owner)
        if found.setdefault(name, entry).patient != owner and name:
            raise UserError(
                f"{location} gives sample '{name}' to both '{found[name].patient}' and '{owner}'. "
                "Remove one of the rows."
            )
        found[name] = min(found[name], entry)
    if absent := [name for name in names if name not in found]:
        raise UserError(
            f"{location} gives no patient for {len(absent):,} of the view's {len(names):,} "
            f"samples: {some(absent)}. Add them, or check that it is this view's sheet."
        )
    return [found[name] for name in names]
