"""What a cohort of spots knows of each: its section, and the spots that it is held out with."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from dlvpm_dist.data.matrix import RawCohort
from dlvpm_dist.data.splits import SPLIT_UNIT
from dlvpm_dist.readers.ids.identifiers import respell
from dlvpm_dist.slides.sources import SlideSource

# One each for training, validation and the test.
_FEWEST_PATIENTS = 3
_BLOCKS_ACROSS = 4


def spot_table(sections: Sequence[SlideSource], samples: Sequence[str]) -> pd.DataFrame:
    """List the spots with their sections, under the IDs that the cohort's `samples` have."""
    table = pd.concat(pd.DataFrame(one.spots).assign(section=one.sample) for one in sections)
    return table.set_axis(respell(list(table["sample"]), samples)).drop(columns="sample")


def with_sections(raw: RawCohort, view: str, sections: Sequence[SlideSource]) -> RawCohort:
    """Add the clinical columns that keep neighbouring spots on one side of a split."""
    spots = spot_table(sections, raw.views[view].samples)
    clinical = spots[[]] if raw.clinical is None else raw.clinical
    clinical = clinical.reindex(clinical.index.union(spots.index))
    patients = spots["patient"].mask(spots["patient"] == "")
    if raw.patient_column:
        patients = patients.fillna(clinical[raw.patient_column])
    if patients.nunique() >= _FEWEST_PATIENTS:
        kind, units = "patients", patients.fillna(spots["section"])
    elif len(sections) > 1:
        kind, units = "sections", spots["section"]
    else:
        across, down = (pd.cut(spots[axis], _BLOCKS_ACROSS, labels=False) for axis in "xy")
        kind, units = "blocks of the section", "block " + (down * _BLOCKS_ACROSS + across).map(str)
    added = {"section": spots["section"], SPLIT_UNIT: units}
    note = f"Unless the job says how to split, whole {kind} are held out"
    return replace(
        raw,
        clinical=clinical.assign(**{k: v for k, v in added.items() if k not in clinical}),
        notes=raw.notes | {view: [*raw.notes[view], note]},
    )
