"""All of a cohort's files, read and joined by patient."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import chain
from typing import Any

import pandas as pd

from dlvpm_dist import storage
from dlvpm_dist.config.inputs import MatrixInput, TableInput
from dlvpm_dist.data.matrix import Piece, RawCohort
from dlvpm_dist.errors import UserError, some
from dlvpm_dist.readers import assembly, not_data
from dlvpm_dist.readers.clinical_view import is_clinical, read_clinical_view
from dlvpm_dist.readers.draft import Draft
from dlvpm_dist.readers.formats import read_file
from dlvpm_dist.readers.ids import headings, identifiers
from dlvpm_dist.readers.ids.orientation import settle_orientations
from dlvpm_dist.readers.ids.sample_sheet import look_up_samples
from dlvpm_dist.readers.objects import is_labelled, labels, read_object
from dlvpm_dist.readers.sections import joined_sections
from dlvpm_dist.readers.tables import Table, no_shared_ids, read_cells


def read_cohort(
    views: Any,
    clinical: TableInput | pd.DataFrame | None = None,
    *,
    known_features: Mapping[str, Sequence[str]] | None = None,
) -> RawCohort:
    """Read views and clinical data, and give each patient one ID throughout.

    `views` is a MuData, or maps names to a `MatrixInput`, a path, a DataFrame, an AnnData, or a
    dense or sparse array. `known_features` are a trained model's: they settle a table's
    orientation, and excuse text in the columns that the model does not use.
    """
    if hasattr(views, "mod"):
        clinical = views.obs if clinical is None and views.obs.shape[1] else clinical
        views = views.mod
    if not isinstance(views, Mapping) or not views:
        raise UserError("Give the views as a MuData or by name, as in {'rna': table}.")
    known = known_features or {}
    table = None if clinical is None else Table.open(clinical, "The clinical table")
    drafts = _read_drafts(views, clinical, known)
    sheets = {d.sample_sheet: read_cells(d.sample_sheet) for d in drafts.values() if d.sample_sheet}
    other_ids = [column.dropna().tolist() for s in sheets.values() for _, column in s.items()]
    other_ids += table.possible_ids() if table else []
    settle_orientations(drafts, other_ids, known)
    drafts = _with_samples_in_rows(drafts, other_ids, known)

    features, present, samples = {}, {}, {}
    for name, draft in drafts.items():
        features[name] = assembly.plan_features(draft)
        present[name] = assembly.rows_with_numbers(draft, features[name])
        names = [draft.rows[row] for row in present[name]]
        if draft.sample_sheet:
            samples[name] = look_up_samples(sheets[draft.sample_sheet], draft.sample_sheet, names)
            draft.notes.append(f"Samples are mapped to patients by {draft.sample_sheet}.")
        else:
            samples[name] = identifiers.as_samples(names)

    spellings = [[sample.patient for sample in listed] for listed in samples.values()]
    clinical_ids, cells = table.split(set().union(*spellings)) if table else ([], pd.DataFrame())
    keys = identifiers.patient_keys([*spellings, clinical_ids])
    chosen = {
        name: identifiers.choose_samples(samples[name], keys, draft.notes)
        for name, draft in drafts.items()
    }
    recorded = identifiers.choose_samples(
        identifiers.as_samples(clinical_ids), keys, table.notes if table else []
    )
    common = identifiers.common_names([*chosen.values(), recorded], keys)

    matrices = {}
    for name, draft in drafts.items():
        rows = {
            p: [present[name][position] for position in indices]
            for p, indices in chosen[name].items()
        }
        matrices[name] = assembly.assemble(
            draft, features[name], _renamed(rows, common, draft.notes)
        )
    ids = {name: matrix.samples for name, matrix in matrices.items()}
    _refuse_unlinked_views(drafts, ids)
    files, frame = [(ids[name], draft.notes) for name, draft in drafts.items()], None
    notes = {name: draft.notes for name, draft in drafts.items()}
    if table is not None:
        frame = table.merge(cells, _renamed(recorded, common, table.notes))
        if not any(frame.index.isin(listed).any() for listed in ids.values()):
            raise no_shared_ids(table.origin, frame.index, "the views", next(iter(ids.values())))
        files, notes = [*files, (list(frame.index), table.notes)], notes | {"clinical": table.notes}
    _name_unmatched_ids(files)
    columns = [] if frame is None else list(frame.columns)
    patients = headings.find_column(columns, headings.PATIENT)
    return RawCohort(matrices, frame, notes, None if patients is None else columns[patients])


def _with_samples_in_rows(
    drafts: Mapping[str, Draft], other_ids: list[list[str]], known: Mapping[str, Sequence[str]]
) -> dict[str, Draft]:
    """Turn each draft, once what is no data has been set aside."""

    @cache
    def keys_of(view: str | None) -> set[str]:
        if view is None:
            return {identifiers.loose_key(name) for ids in other_ids for name in ids}
        draft = drafts[view]
        names = draft.rows if draft.samples_in == "rows" else draft.columns
        return set(map(identifiers.loose_key, names))

    turned = {}
    for name, draft in drafts.items():
        if draft.table_options:
            in_views = set().union(*(keys_of(other) for other in drafts if other != name))
            not_data.set_aside_non_samples(draft, in_views, keys_of(None))
            not_data.set_aside_phenotypes(draft, set(known.get(name, ())))
        draft = assembly.orient(draft, known.get(name))
        turned[name] = not_data.without_placeholders(draft) if draft.table_options else draft
    return turned


def _name_unmatched_ids(files: Sequence[tuple[Sequence[str], list[str]]]) -> None:
    """Add to each file's notes those of its IDs that no other has, as a misspelt one would be."""
    counts = Counter(chain.from_iterable(ids for ids, _ in files))
    for ids, notes in files if len(files) > 1 else ():
        if alone := sorted(name for name in ids if counts[name] == 1):
            notes.append(f"{len(alone):,} ID(s) match no other file: {some(alone, 10)}.")


def _read_drafts(
    views: Mapping[str, Any], clinical: object, known: Mapping[str, Sequence[str]]
) -> dict[str, Draft]:
    drafts: dict[str, Draft] = {}
    arrays, paths = [], {n: v for n, v in views.items() if isinstance(v, str | os.PathLike)}
    views = {**views} | {name: MatrixInput(path=os.fspath(path)) for name, path in paths.items()}
    of_clinic = {name for name, view in views.items() if is_clinical(view, known.get(name, ()))}
    for name, view in sorted(views.items(), key=lambda item: item[0] in of_clinic):
        if name in of_clinic:
            ids = (one for draft in drafts.values() for one in (*draft.rows, *draft.columns))
            drafts[name] = read_clinical_view(name, view, known.get(name, ()), ids)
        elif isinstance(view, MatrixInput):
            drafts[name] = _read_files(name, view, known)
        else:
            drafts[name] = read_object(name, view)
            arrays += [] if is_labelled(view) else [name]
        if not drafts[name].rows or not drafts[name].columns:
            raise UserError(
                f"{drafts[name].origin} has {len(drafts[name].rows):,} rows and "
                f"{len(drafts[name].columns):,} columns of numbers, so the view is empty."
            )
    if arrays:
        _label_arrays(drafts, arrays, clinical)
    return {name: drafts[name] for name in views}


def _read_files(name: str, view: MatrixInput, known: Mapping[str, Sequence[str]]) -> Draft:
    if "" in (files := storage.matching(view.path)):
        return read_file(name, view, known.get(name, ()))
    alone = {
        section: read_cohort({name: view.model_copy(update={"path": file})}, known_features=known)
        for section, file in files.items()
    }
    notes = dict.fromkeys(note for raw in alone.values() for note in raw.notes[name])
    return joined_sections(view.path, {s: raw.views[name] for s, raw in alone.items()}, [*notes])


def _label_arrays(drafts: dict[str, Draft], arrays: Sequence[str], clinical: object) -> None:
    """Arrays have no IDs. They borrow them only where there is just one order to borrow."""
    heights = {name: len(draft.rows) for name, draft in drafts.items()}
    orders = [draft.rows for name, draft in drafts.items() if name not in arrays]
    if not orders and isinstance(clinical, pd.DataFrame) and len(clinical) == heights[arrays[0]]:
        orders = [labels(clinical.index)]
    if len(set(heights.values())) > 1 or any(order != orders[0] for order in orders):
        counts = ", ".join(f"{name} has {height:,} rows" for name, height in heights.items())
        raise UserError(
            f"View '{arrays[0]}' is an array with no sample IDs, so every view must have the same "
            f"samples in the same order ({counts}). Give DataFrames indexed by sample ID instead."
        )
    for name in arrays if orders else ():
        ids = iter(orders[0])
        pieces = [Piece([next(ids) for _ in p.samples], p.read) for p in drafts[name].pieces]
        drafts[name] = replace(drafts[name], pieces=pieces)


def _renamed(
    rows: Mapping[str, list[int]], common: Mapping[str, str], notes: list[str]
) -> dict[str, list[int]]:
    if changed := [name for name in rows if common[name] != name]:
        example = min(changed)
        notes.append(
            f"Respelt {len(changed):,} ID(s) to match the other files, "
            f"such as {example} as {common[example]}."
        )
    return {common[name]: indices for name, indices in rows.items()}


def _refuse_unlinked_views(drafts: Mapping[str, Draft], ids: Mapping[str, Sequence[str]]) -> None:
    first, *apart = ids
    reached = set(ids[first])
    while apart:
        linked = [name for name in apart if not reached.isdisjoint(ids[name])]
        if not linked:
            raise no_shared_ids(
                drafts[apart[0]].origin, ids[apart[0]], drafts[first].origin, ids[first]
            )
        reached.update(*(ids[name] for name in linked))
        apart = [name for name in apart if name not in linked]
