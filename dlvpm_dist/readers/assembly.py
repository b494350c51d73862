"""From a draft to a matrix: samples in rows, none empty, and no name twice."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.sparse import csr_array, issparse

from dlvpm_dist.data.blocks import Block, dense
from dlvpm_dist.data.feature_names import match_features
from dlvpm_dist.data.matrix import Matrix, Piece
from dlvpm_dist.errors import UserError, some
from dlvpm_dist.readers import repeats
from dlvpm_dist.readers.draft import Draft, rows_per_piece
from dlvpm_dist.readers.ids.identifiers import note_dropped


def mean_of_repeats(values: np.ndarray, axis: int) -> np.ndarray:
    """Ignores missing cells. Sorted first, so that not even rounding depends on the order."""
    ordered = np.sort(values.astype(np.float64), axis)
    with np.errstate(invalid="ignore"):
        return (np.nansum(ordered, axis) / (~np.isnan(ordered)).sum(axis)).astype(np.float32)


@dataclass(frozen=True)
class Features:
    """How a draft's columns become the view's features."""

    origin: str
    names: list[str]
    columns: np.ndarray | None
    """Each feature's first column, or None when the columns are the features as they stand."""
    repeats: dict[int, list[int]]

    def read(self, piece: Piece, rows: np.ndarray | None = None) -> Block:
        block = piece.read()
        block = block if rows is None or len(rows) == block.shape[0] else block[rows]
        if issparse(block):
            return block if self.columns is None else block @ self._averaging(block.shape[1])
        values = block if self.columns is None else block.take(self.columns, axis=1)
        for feature, columns in self.repeats.items():
            infinite = np.isinf(block[:, columns]).any(1)
            values[:, feature] = np.where(infinite, np.inf, mean_of_repeats(block[:, columns], 1))
        if np.isinf(values).any():
            row, feature = np.argwhere(np.isinf(values))[0].tolist()
            raise UserError(
                f"{self.origin}: sample '{piece.samples[row if rows is None else rows[row]]}', "
                f"feature '{self.names[feature]}' is infinite, or beyond 3e38. Mend the cell or "
                "leave it empty. If it is the log of zero, add a small count before the log."
            )
        return values

    def _averaging(self, n_columns: int) -> csr_array:
        """[columns, features]: picks each feature's column, or the mean of its repeats."""
        assert self.columns is not None
        groups = [self.repeats.get(i, [column]) for i, column in enumerate(self.columns.tolist())]
        sizes = np.array([len(group) for group in groups])
        cells = np.concatenate(groups), np.repeat(np.arange(len(groups)), sizes)
        shares = np.repeat(1 / sizes, sizes).astype(np.float32)
        return csr_array((shares, cells), (n_columns, len(groups)))


def orient(draft: Draft, wanted: Sequence[str] | None) -> Draft:
    """Put the samples in rows, and refuse text among the numbers unless no one needs it."""
    faults = {i: fault for i, fault in draft.faults.items() if i not in draft.unused_columns}
    if faults and wanted is not None and draft.samples_in == "rows":
        needed = set(match_features(wanted, draft.columns).tolist())
        unneeded = [draft.columns[i] for i in faults.keys() - needed]
        note_dropped(draft.notes, unneeded, "column(s) with text that the model does not use")
        faults = {i: fault for i, fault in faults.items() if i in needed}
    if faults:
        raise UserError(next(iter(faults.values())))
    draft.unused_columns |= draft.faults.keys()
    if draft.samples_in == "columns":
        return draft.transposed(repeats.features_told_apart(draft, wanted or ()))
    repeats.keep_replicates_only(draft)
    return draft


def plan_features(draft: Draft) -> Features:
    groups: dict[str, list[int]] = defaultdict(list)
    for index, name in enumerate(draft.columns):
        if index not in draft.unused_columns:
            groups[name].append(index)
    note_dropped(draft.notes, [""] * len(groups.pop("", [])), "feature(s) with no name")
    if not groups:
        raise UserError(f"{draft.origin} has no column of numbers, so the view is empty.")
    names = list(groups)
    alike = {i: columns for i, columns in enumerate(groups.values()) if len(columns) > 1}
    if alike:
        repeated = some(sorted(names[index] for index in alike))
        draft.notes.append(f"Averaged {len(alike):,} repeated feature name(s): {repeated}.")
    as_they_stand = len(names) == len(draft.columns)
    columns = None if as_they_stand else np.array([columns[0] for columns in groups.values()])
    return Features(draft.origin, names, columns, alike)


def rows_with_numbers(draft: Draft, features: Features) -> list[int]:
    """A wholly missing row means that the patient lacks this view."""
    empty = np.zeros(len(draft.rows), bool)
    check_all = not draft.lazy and features.columns is not None
    for piece, start, stop in draft.with_starts():
        doubtful = np.flatnonzero(draft.maybe_empty[start:stop] | check_all)
        if len(doubtful):
            empty[start + doubtful] = np.isnan(dense(features.read(piece, doubtful))).all(1)
    if empty.all():
        raise UserError(f"{draft.origin} holds no numbers, so the view is empty. Check the file.")
    unused = np.isin(np.arange(len(empty)), list(draft.unused_rows))
    named = [name for row in np.flatnonzero(empty & ~unused) if (name := draft.rows[row])]
    note_dropped(draft.notes, named, "sample(s) with every value missing")
    present = np.flatnonzero(~empty & ~unused).tolist()
    for position, row in enumerate(present):
        if not draft.rows[row]:
            where = (
                f"after '{draft.rows[present[position - 1]]}'" if position else "that comes first"
            )
            raise UserError(
                f"{draft.origin}: the sample {where} has values but no ID. Name it or remove it."
            )
    return present


def _read_present(features: Features, piece: Piece, rows: np.ndarray) -> Block:
    values = features.read(piece, rows)
    if issparse(values):
        return values
    for row in np.flatnonzero(np.isnan(values[:, 0])):
        if np.isnan(values[row]).all():  # a large file's layout can hide this until now
            raise UserError(
                f"{features.origin}: sample '{piece.samples[rows[row]]}' is NaN throughout. "
                "Remove its row, or in Parquet write it as null."
            )
    return values


def _read_averaged(read: Callable[[], Block], means: Mapping[int, np.ndarray]) -> np.ndarray:
    values = dense(read()).copy()
    for row, mean in means.items():
        values[row] = mean
    return values


def _means(draft: Draft, features: Features, groups: Sequence[list[int]]) -> dict[int, np.ndarray]:
    """The mean of each group of rows, keyed by its first row."""
    rows = np.array(sorted(row for group in groups for row in group), int)
    values: dict[int, np.ndarray] = {}
    for piece, start, stop in draft.with_starts():
        inside = rows[(rows >= start) & (rows < stop)]
        if len(inside):
            block = dense(features.read(piece, inside - start))
            values.update(zip(inside.tolist(), block, strict=True))
    return {group[0]: mean_of_repeats(np.stack([values[r] for r in group]), 0) for group in groups}


def _joined(pieces: Sequence[Piece], features: Sequence[str]) -> list[Piece]:
    """Neighbours become one piece, as far as they fit in one."""
    groups: list[list[Piece]] = []
    room = 0
    for piece in pieces:
        if len(piece.samples) > room:
            groups.append([])
            room = rows_per_piece(len(features))
        groups[-1].append(piece)
        room -= len(piece.samples)
    matrices = [Matrix(features, group) for group in groups]
    return [Piece(matrix.samples, matrix.read) for matrix in matrices]


def assemble(draft: Draft, features: Features, patients: Mapping[str, list[int]]) -> Matrix:
    """`patients` gives each patient's rows, in file order. Several rows are averaged."""
    repeated = {patient: rows for patient, rows in patients.items() if len(rows) > 1}
    if repeated:
        draft.notes.append(
            f"Averaged {len(repeated):,} repeated sample ID(s): {some(sorted(repeated))}."
        )
    means = _means(draft, features, list(repeated.values()))
    names, kept = list(patients), np.array([rows[0] for rows in patients.values()])
    pieces = []
    for piece, start, stop in draft.with_starts():
        first, last = np.searchsorted(kept, [start, stop])
        if first == last:
            continue
        rows = kept[first:last]
        read = partial(_read_present, features, piece, rows - start)
        if ours := {
            position: means[row] for position, row in enumerate(rows.tolist()) if row in means
        }:
            read = partial(_read_averaged, read, ours)
        pieces.append(Piece(names[first:last], read))
    matrix = Matrix(
        features.names, _joined(pieces, features.names), draft.absent_is_zero, draft.stored_share
    )
    return matrix.in_memory() if not draft.lazy or len(matrix.pieces) == 1 else matrix
