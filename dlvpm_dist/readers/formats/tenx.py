"""Cell Ranger's feature-barcode matrix: a folder of three files, or one `.h5`."""

import io
import re
from typing import Any

import numpy as np
from scipy import sparse

from dlvpm_dist.errors import UserError, some
from dlvpm_dist.readers.draft import Draft
from dlvpm_dist.readers.formats.h5ad import open_container
from dlvpm_dist.readers.ids import headings
from dlvpm_dist.readers.objects import labels, refuse_repeated_cells
from dlvpm_dist.readers.source import Source
from dlvpm_dist.readers.text.content import files_beside, open_content, read_text
from dlvpm_dist.storage import base_name

KEYS = ("modality",)

_MATRIX = re.compile(r"(.*?)(matrix)?\.mtx(\.gz)?")
_TYPE_OF_WORD = {
    **dict.fromkeys(("rna", "gex", "genes"), "Gene Expression"),
    **dict.fromkeys(("protein", "proteins", "prot", "adt", "antibody"), "Antibody Capture"),
    **dict.fromkeys(("atac", "peaks"), "Peaks"),
}

_Parts = tuple[Any, list[str], list[list[str]]]
"""The counts [cells, features], the barcodes, and each feature's ID, symbol and type."""


def recognises(source: Source) -> bool:
    if source.is_folder:
        return bool(_matrix_files(source))
    if source.kind != "hdf5":
        return source.kind == "mtx"
    with open_container(source.location) as file:
        return bool(_matrix_groups(file))


def _matrix_files(source: Source) -> list[str]:
    """List the matrices in a folder. Of Cell Ranger's whole output, the filtered one is meant."""
    files = [file for file in source.listing if _MATRIX.fullmatch(base_name(file))]
    return [file for file in files if "filtered_" in file.removeprefix(source.location)] or files


def _matrix_groups(file: Any) -> list[str]:
    return [name for name in file if hasattr(file[name], "keys") and "barcodes" in file[name]]


def _only_one(source: Source, names: list[str]) -> str:
    if len(names) != 1:
        raise UserError(f"{source.location} must hold one 10x matrix, not {some(names) or 'none'}.")
    return names[0]


def _from_files(source: Source) -> _Parts:
    from scipy.io import mmread

    matrix = _only_one(source, _matrix_files(source)) if source.is_folder else source.location
    match, beside = _MATRIX.fullmatch(base_name(matrix)), files_beside(matrix)

    def rows_of(*stems: str) -> list[list[str]]:
        starts = tuple(f"{match[1] if match else ''}{stem}." for stem in stems)
        if not (found := [file for name, file in beside.items() if name.startswith(starts)]):
            raise UserError(f"{matrix} needs the file {starts[0]}tsv beside it, for its names.")
        return [line.split("\t") for line in read_text(found[0]).splitlines()]

    barcodes, features = rows_of("barcodes"), rows_of("features", "genes", "peaks")
    if all(len(row) == 3 and row[1].isdecimal() for row in features):  # a BED file of peaks
        features = [["{}:{}-{}".format(*row)] for row in features]
    try:
        with open_content(matrix) as stream:
            counts = sparse.csr_array(mmread(io.BytesIO(stream.read())).T, dtype=np.float32)
    except ValueError as error:
        raise UserError(f"{matrix} is not a whole Matrix Market file: {error}") from error
    return counts, [row[0] for row in barcodes], features


def _from_hdf5(source: Source) -> _Parts:
    with open_container(source.location) as file:
        group = file[_only_one(source, _matrix_groups(file))]
        names: tuple[str, ...] = ("features/id", "features/name", "features/feature_type")
        names = names if "features" in group else ("genes", "gene_names")  # Cell Ranger 2
        features = [list(row) for row in zip(*(labels(group[n][()]) for n in names), strict=True)]
        parts = group["data"].astype(np.float32)[()], group["indices"][()], group["indptr"][()]
        counts = sparse.csr_array(parts, tuple(group["shape"][()][::-1]))
        return counts, labels(group["barcodes"][()]), features


def _feature_type(source: Source, types: list[str]) -> str:
    words = headings.words_of(source.view)
    meant = [_TYPE_OF_WORD.get(word) for word in words] + (types if len(types) == 1 else [])
    if given := source.options.modality:
        meant = [_TYPE_OF_WORD.get(given.lower(), given)]
    for kind in meant:
        if kind in types:
            return kind
    raise UserError(f"{source.location} has {some(types, 8)}. Name one of those as `modality`.")


def read(source: Source) -> Draft:
    is_hdf5 = not source.is_folder and source.kind == "hdf5"
    counts, barcodes, features = (_from_hdf5 if is_hdf5 else _from_files)(source)
    if counts.shape != (len(barcodes), len(features)):
        raise UserError(
            f"{source.location} has counts of {counts.shape[1]:,} features in {counts.shape[0]:,} "
            f"cells, but names {len(features):,} features and {len(barcodes):,} barcodes."
        )
    refuse_repeated_cells(source.location, barcodes)
    types = [row[2] if len(row) > 2 else "counts" for row in features]
    kind = _feature_type(source, sorted(set(types)))
    columns = np.flatnonzero(np.array(types) == kind)
    names = [headings.gene_name(features[i][0], features[i][:2][-1]) for i in columns]
    notes = [f"Read {kind} from a 10x matrix."]
    return Draft.held(source.location, barcodes, names, counts[:, columns], notes=notes)
