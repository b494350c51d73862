"""The form in which DLV scores reach every analysis."""

from collections.abc import Iterable, Mapping

import pandas as pd

from dlvpm_dist.errors import UserError, some, suggestion

Scores = Mapping[str, pd.DataFrame]
"""For each view, samples by dlv1 .. dlvN. A sample that lacks a view has no row in it."""
Edges = Iterable[tuple[str, str]]

FEWEST_PATIENTS = 5


def only_dlvs(table: pd.DataFrame) -> pd.DataFrame:
    return table.filter(regex=r"^dlv\d+$")


def view_scores(scores: Scores, view: str) -> pd.DataFrame:
    if view not in scores:
        raise UserError(f"There are no scores for a view '{view}'. {suggestion(view, scores)}")
    return scores[view].dropna()


def neighbours(view: str, edges: Edges) -> list[str]:
    """The views that the path model connects to this one."""
    return list(dict.fromkeys(b if a == view else a for a, b in edges if view in (a, b)))


def shared_patients(tables: Mapping[str, pd.DataFrame | pd.Series | None]) -> pd.Index:
    """The samples that have a row in every table, sorted so that row order changes no result."""
    ids = {name: table.index for name, table in tables.items() if table is not None}
    shared = next(iter(ids.values()))
    for name, index in ids.items():
        if index.has_duplicates:
            repeated = some(index[index.duplicated()].unique())
            raise UserError(f"In {name}, {repeated} has several rows. Keep one for each sample.")
        shared = shared.intersection(index)
    if len(shared) < FEWEST_PATIENTS:
        examples = "; ".join(f"{name} has {some(index) or 'none'}" for name, index in ids.items())
        raise UserError(
            f"Only {len(shared)} samples are in all of the tables, and at least "
            f"{FEWEST_PATIENTS} are needed. Check that their IDs match: {examples}."
        )
    return shared.sort_values()


def per_patient(dlvs: pd.DataFrame, patient_of: pd.Series | None) -> pd.DataFrame:
    """Average each patient's samples, under the first one's ID. They are not independent."""
    if patient_of is None:
        return dlvs
    ids = dlvs.index.to_series().sort_index()
    first = ids.groupby(patient_of.reindex(ids.index)).transform("first").fillna(ids)
    return dlvs.groupby(first).mean()


def consensus_scores(scores: Scores) -> pd.DataFrame:
    """Each sample's DLVs, averaged over the views that the sample has."""
    return pd.concat(view_scores(scores, view) for view in scores).groupby(level=0).mean()
