"""Views and confounds as Python users give them, and scores in the same shape."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from dlvpm_dist.config.inputs import MatrixInput
from dlvpm_dist.data.matrix import Matrix
from dlvpm_dist.errors import UserError, some
from dlvpm_dist.inference.bundle import Bundle
from dlvpm_dist.readers import read_cohort, read_table
from dlvpm_dist.readers.ids.identifiers import loose_key, patient_barcode, respell
from dlvpm_dist.readers.objects import is_labelled, labels


def named_views(views: Any, trained: Sequence[str] | None = None) -> dict[str, Any]:
    """From a mapping, a MuData, or a list, whose views are called view1, view2 and so on."""
    if isinstance(views, list | tuple):
        names = trained or [f"view{i + 1}" for i in range(len(views))]
        if len(views) != len(names):
            raise UserError(f"A list must hold all the views: {some(names, 32)}. Or use a dict.")
        views = dict(zip(names, views, strict=True))
    views = getattr(views, "mod", views) if hasattr(views, "obs") else views
    if not isinstance(views, Mapping) or not views or not all(isinstance(k, str) for k in views):
        raise UserError("Give the views as a MuData or by name, as in {'rna': table}.")
    return dict(views)


def sample_table(
    given: Any,
    views: Any,
    named: Mapping[str, Any],
    trained: Sequence[str] | None = None,
    name: str = "confounds",
) -> pd.DataFrame | None:
    """Index confounds or outcomes as the views are. A MuData's may be names from its `obs`."""
    if given is None:
        return None
    listed = [given] if isinstance(given, str) else given
    obs = getattr(views, "obs", None)
    if obs is not None and isinstance(listed, list) and all(column in obs for column in listed):
        return obs[listed]
    if isinstance(given, str) or np.ndim(given) > 2:
        raise UserError(f"{name} is a table or an array, with a row for each sample.")
    table = pd.DataFrame(given).rename(columns=str)
    if trained and table.shape[1] == len(trained) and [*table] == _positions(len(trained)):
        table = table.set_axis(trained, axis=1)
    with_ids = [_index_of(view) for view in named.values() if is_labelled(view) or _is_file(view)]
    if with_ids and isinstance(given, pd.DataFrame | pd.Series):
        return table
    heights = {np.shape(view)[:1] for view in named.values() if not _is_file(view)}
    if heights != {(len(table),)} or any(
        index is None or not index.equals(with_ids[0]) for index in with_ids
    ):
        raise UserError(
            f"Without IDs, the rows of {name} are matched by position, so every view needs the "
            "same rows in the same order. Otherwise give DataFrames, indexed by sample."
        )
    return table.set_axis(with_ids[0] if with_ids else pd.RangeIndex(len(table)))


def confound_terms(given: pd.DataFrame | None, read: pd.DataFrame | None) -> list[dict[str, str]]:
    """A job's `confounds`: each column that was not taken for the IDs."""
    if given is None or read is None:
        return []
    categories = labels(given.select_dtypes("category").columns)
    return [
        {"column": c, "type": "categorical" if c in categories else "auto"}
        for c in read
        if c in labels(given.columns)
    ]


def with_trained_columns(bundle: Bundle, view: str, given: Any, matrix: Matrix) -> Matrix:
    """An array has no names, so its columns must be those of the fit."""
    if is_labelled(given) or _is_file(given):
        return matrix
    if (columns := bundle.columns.get(view)) is None:
        raise UserError(f"View '{view}' was trained from a file, so give a DataFrame with names.")
    if len(columns) != len(matrix.features):
        raise UserError(
            f"View '{view}' has {len(matrix.features):,} features, and was fitted with "
            f"{len(columns):,}. An array's columns match by position; a DataFrame's by name."
        )
    return replace(matrix, features=columns)


@dataclass(frozen=True)
class RowsAsGiven:
    """One view, read so that no two rows count as one sample's, as they would in a fit."""

    given: Any
    matrix: Matrix
    ids: dict[str, str] | None
    """For each row's name in the matrix, its ID. None where a file or a column has the IDs."""

    @classmethod
    def read(cls, bundle: Bundle, view: str, given: Any) -> RowsAsGiven:
        index, source = _index_of(given), given
        ids = names = [] if index is None else labels(index)
        if isinstance(given, pd.DataFrame) and _could_merge(ids):
            names = _told_apart(ids)
            source = given.set_axis(names)
        known = {view: bundle.preprocessors[view].features}
        matrix = read_cohort({view: source}, known_features=known).views[view]
        matrix = with_trained_columns(bundle, view, given, matrix)
        if index is None and not _is_file(given):
            ids = names = _positions(np.shape(given)[0])
        by_name = dict(zip(names, ids, strict=True))
        return cls(given, matrix, by_name if by_name.keys() >= {*matrix.samples} else None)

    def confounds(self, table: pd.DataFrame | None) -> pd.DataFrame | None:
        if table is None:
            return None
        names = self.matrix.samples
        if not is_labelled(self.given) and not _is_file(self.given):
            if len(table) != len(self.ids or ()):
                raise UserError(
                    "For an array, give confounds with the same rows in the same order."
                )
            table = table.reset_index(drop=True)
        ids = [self.ids[name] for name in names] if self.ids else names
        cells = read_table(table, ids)
        return cells.reindex(respell(ids, cells.index)).set_axis(names)

    def shaped_like_given(self, scores: pd.DataFrame) -> pd.DataFrame | np.ndarray:
        """A row that has no value gets NaN."""
        if self.ids is None:
            return scores
        scores, index = scores.reindex(list(self.ids)), _index_of(self.given)
        return scores.to_numpy() if index is None else scores.set_axis(index)


def _is_file(view: Any) -> bool:
    return isinstance(view, str | os.PathLike | MatrixInput)


def _index_of(view: Any) -> pd.Index | None:
    if isinstance(view, pd.DataFrame | pd.Series):
        return view.index
    return getattr(view, "obs_names", None)


def _positions(count: int) -> list[str]:
    return list(map(str, range(count)))


def _could_merge(ids: Sequence[str]) -> bool:
    return len(set(map(loose_key, ids))) < len(ids) or any(
        len(name) > len(barcode) for name in ids if (barcode := patient_barcode(name))
    )


def _told_apart(ids: Sequence[str]) -> list[str]:
    seen: Counter[str] = Counter()
    names = []
    for name in ids:
        seen[name] += 1
        names.append(f"[{name}]" + (f" {seen[name]}" if seen[name] > 1 else ""))
    return names
