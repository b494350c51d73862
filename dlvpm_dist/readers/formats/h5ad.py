"""AnnData and MuData, as HDF5 or zarr, dense or sparse, read a few rows at a time."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from dlvpm_dist import storage
from dlvpm_dist.data.blocks import Block, as_block, dense
from dlvpm_dist.data.matrix import Piece
from dlvpm_dist.errors import UserError, import_extra, suggestion
from dlvpm_dist.readers.draft import Draft, piece_bounds
from dlvpm_dist.readers.ids import headings
from dlvpm_dist.readers.objects import labels, refuse_repeated_cells
from dlvpm_dist.readers.source import Source
from dlvpm_dist.readers.text.content import is_zarr, reporting_damage, version

KEYS = ("values", "modality")


def recognises(source: Source) -> bool:
    return source.kind in ("hdf5", "zarr")


@contextmanager
def open_container(location: str) -> Iterator[Any]:
    """Open an HDF5 file or a zarr store, whose groups and arrays are read alike."""
    with reporting_damage(location):
        if is_zarr(location):
            yield import_extra("zarr", "anndata").open_group(location, mode="r")
            return
        with storage.open_file(location) as stream:
            # HDF5 reads a path much faster than a Python file.
            target = stream if storage.is_uri(location) else os.path.abspath(location)
            with import_extra("h5py", "anndata").File(target, "r") as file:
                yield file


@contextmanager
def _open(location: str) -> Iterator[Any]:
    with open_container(location) as file:
        if "obs" not in file:
            raise UserError(f"{location} is not AnnData, MuData or a 10x matrix. Save it as .h5ad.")
        yield file


def _is_group(element: Any) -> bool:
    return hasattr(element, "keys")


def _column_names(table: Any) -> list[str]:
    """The index's name and then the columns'. Before anndata 0.7 a table was one record array."""
    if not _is_group(table):
        return list(table.dtype.names)
    return labels([table.attrs["_index"], *table.attrs["column-order"]])


def _column(table: Any, name: str) -> list[str]:
    """A column of obs or var as text, in any of the encodings that anndata has used."""
    element = table[name]
    if _is_group(element) and "mask" in element:
        return labels(np.where(element["mask"][()], None, element["values"][()].astype(object)))
    if _is_group(element):
        codes, levels = element["codes"][()], _column(element, "categories")
    else:
        owner = table if _is_group(table) else table.file
        path = f"__categories/{name}" if _is_group(table) else f"uns/{name}_categories"
        if path not in owner:
            return labels(element[()])
        codes, levels = element[()], labels(owner[path][()])
    return np.array([*levels, ""], object)[codes].tolist()


def read_annotations(location: str) -> pd.DataFrame:
    """The file's `obs`, for use as a clinical table."""
    with _open(location) as file:
        index, *names = _column_names(file["obs"])
        columns = {name: _column(file["obs"], name) for name in names}
        return pd.DataFrame(columns, _column(file["obs"], index))


def _feature_names(var: Any) -> list[str]:
    index, *columns = _column_names(var)
    names, symbol = _column(var, index), headings.find_column(columns, headings.SYMBOL)
    if symbol is None:
        return names
    return list(map(headings.gene_name, names, _column(var, columns[symbol]), strict=False))


def _layout(matrix: Any) -> tuple[str, tuple[int, int]]:
    if not _is_group(matrix):
        return "dense", matrix.shape
    attributes = matrix.attrs
    (encoding,) = labels([attributes.get("encoding-type", attributes.get("h5sparse_format"))])
    height, width = attributes.get("shape", attributes.get("h5sparse_shape", (0, 0)))
    return encoding[:3], (int(height), int(width))


@lru_cache(maxsize=1)
def _by_rows(location: str, path: str, _version: tuple[int, int]) -> Any:
    """A matrix stored by columns has no cheap rows, so each process turns it once, still sparse."""
    with _open(location) as file:
        matrix = file[path]
        parts = dense(matrix["data"][()]), matrix["indices"][()], matrix["indptr"][()]
        return sparse.csc_matrix(parts, _layout(matrix)[1]).tocsr()


def _read_rows(location: str, path: str, start: int, stop: int) -> Block:
    with _open(location) as file:
        matrix = file[path]
        encoding, (_, width) = _layout(matrix)
        if encoding == "dense":
            return dense(matrix[start:stop])
        if encoding == "csc":
            return as_block(_by_rows(location, path, version(location))[start:stop])
        bounds = matrix["indptr"][start : stop + 1]
        data, indices = (matrix[part][bounds[0] : bounds[-1]] for part in ("data", "indices"))
        return as_block(
            sparse.csr_matrix((dense(data), indices, bounds - bounds[0]), (stop - start, width))
        )


def _modality(file: Any, source: Source) -> Any:
    if "mod" not in file:
        return file
    names = list(file["mod"])
    name = source.options.modality or (names[0] if len(names) == 1 else source.view)
    if name not in names:
        raise UserError(
            f"{source.location} has no modality '{name}'. Set `modality` beside its path. "
            f"{suggestion(name, names)}"
        )
    return file["mod"][name]


def _matrices(data: Any) -> dict[str, tuple[str, str | None]]:
    """Each matrix that `values` can name: its path, and that of the table of its features."""
    found: dict[str, tuple[str, str | None]] = {"X": ("X", "var")}
    found["raw"] = ("raw/X", "raw/var") if "raw.X" not in data else ("raw.X", "raw.var")
    for group, var in (("obsm", None), ("layers", "var")):
        if _is_group(data.get(group)):
            found.update({name: (f"{group}/{name}", var) for name in data[group]})
    return {name: paths for name, paths in found.items() if paths[0] in data}


def read(source: Source) -> Draft:
    location, name = source.location, source.options.values or "X"
    with _open(location) as file:
        data = _modality(file, source)
        matrices = _matrices(data)
        if name not in matrices:
            raise UserError(
                f"{location} has no matrix '{name}'. Set `values`. {suggestion(name, matrices)}"
            )
        path, var = matrices[name]
        matrix = data[path]
        encoding, shape = _layout(matrix)
        if encoding not in ("dense", "csr", "csc") or len(shape) != 2:
            raise UserError(f"{location}: '{name}' is not a matrix. Store it as an array.")
        rows = _column(data["obs"], _column_names(data["obs"])[0])
        refuse_repeated_cells(location, rows)
        columns = _feature_names(data[var]) if var else [f"{name}_{i}" for i in range(shape[1])]
        maybe_empty = np.zeros(len(rows), bool)
        if encoding == "dense" and columns:
            maybe_empty = np.isnan(dense(matrix[:, :4])).all(1)
        elif encoding == "csr":  # a row with an unstored cell holds a zero
            maybe_empty = np.diff(matrix["indptr"][()]) == len(columns)
        pieces = [
            Piece(rows[start:stop], partial(_read_rows, location, matrix.name, start, stop))
            for start, stop in piece_bounds(*shape)
        ]
        notes = [f"Read {matrix.name.lstrip('/')} ({encoding}) from AnnData."]
        share = (
            None if encoding == "dense" else matrix["data"].shape[0] / max(1, shape[0] * shape[1])
        )
    return Draft(location, columns, pieces, maybe_empty, stored_share=share, notes=notes)
