"""A Parquet file or a folder of them, with a column for each feature or one column of lists."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from dlvpm_dist.data.matrix import Piece
from dlvpm_dist.errors import UserError, some
from dlvpm_dist.readers.draft import Draft, rows_per_piece
from dlvpm_dist.readers.formats.parquet_pieces import (
    Columns,
    cut_into_pieces,
    is_list_type,
    is_number_type,
    open_parquet,
)
from dlvpm_dist.readers.ids import headings
from dlvpm_dist.readers.ids.identifiers import note_dropped
from dlvpm_dist.readers.label_columns import ID_HEADINGS, Labels, find_labels
from dlvpm_dist.readers.objects import labels as texts
from dlvpm_dist.readers.objects import numbers_of
from dlvpm_dist.readers.repeats import repeated_rows
from dlvpm_dist.readers.source import Source
from dlvpm_dist.readers.text.numbers import is_numeric

KEYS = ("samples_in", "id_column", "values", "ignore_columns")


def recognises(source: Source) -> bool:
    return source.kind == "parquet"


def _index_range(schema: pa.Schema) -> range | None:
    """pandas keeps consecutive integer IDs only in the metadata. Unnamed, they are positions."""
    for index in (schema.pandas_metadata or {}).get("index_columns", []):
        if isinstance(index, dict) and index["name"]:
            return range(index["start"], index["stop"], index["step"])
    return None


def _find_labels(file: pq.ParquetFile, source: Source) -> Labels | None:
    """None if the IDs are a named range in pandas' metadata."""
    schema, given = file.schema_arrow, source.options.id_column
    if given is None and _index_range(schema):
        return None
    indexes = (schema.pandas_metadata or {}).get("index_columns", [])
    stored = [name for name in indexes if isinstance(name, str)]
    words = [f.name for f in schema if not is_number_type(f.type) and not is_list_type(f.type)]
    top = _top(file, words)
    is_position = stored[:1] == ["__index_level_0__"] and stored[0] not in words and words
    given = given or (stored[0] if stored and not is_position else None)
    if not given and not words and headings.find_column(schema.names, ID_HEADINGS) is None:
        raise UserError(
            f"{source.location} has no column of text that could hold IDs. Samples are matched "
            "by ID, so add one, or name a numeric one with `id_column`."
        )
    rows = [dict(zip(top, row, strict=True)) for row in zip(*top.values(), strict=True)]
    cells = [[row.get(name, "") for name in schema.names] for row in rows]
    found = find_labels(schema.names, cells, given, source.location)
    others = {schema.names.index(name) for name in stored} - {found.main}
    return Labels(found.main, found.annotations | others, found.symbol, found.entrez)


def _top(file: pq.ParquetFile, names: Sequence[str], rows: int = 30) -> dict[str, list[str]]:
    batch = next(file.iter_batches(rows, columns=names), None) if names else None
    return {} if batch is None else {n: texts(c) for n, c in batch.to_pydict().items()}


def _number_columns(file: pq.ParquetFile, source: Source, labels: Labels | None) -> list[str]:
    schema, options = file.schema_arrow, source.options
    if options.values:
        return [
            schema.names[
                headings.named_column(schema.names, options.values, "values", source.location)
            ]
        ]
    left_out = headings.ignored_columns(schema.names, options.ignore_columns, source.location)
    left_out |= {labels.main, *labels.annotations} if labels else set()
    fields = [field for index, field in enumerate(schema) if index not in left_out]
    lists = [
        field.name
        for field in fields
        if is_list_type(field.type) and is_number_type(field.type.value_type)
    ]
    if len(lists) > 1:
        raise UserError(
            f"{source.location} has several list columns: {some(lists)}. Name one with `values`."
        )
    if lists:
        return lists
    top = _top(file, [field.name for field in fields if not is_number_type(field.type)], 1000)
    return [f.name for f in fields if f.name not in top or any(map(is_numeric, top[f.name]))]


def _maybe_empty(file: pq.ParquetFile, columns: Columns) -> np.ndarray:
    if not columns.is_list:
        return np.isnan(columns.values(file.read(columns.names[:4]))).all(1)
    # Reading the lists would be reading everything, so their counts of nulls must tell.
    paths = [file.schema.column(index).path for index in range(len(file.schema))]
    leaf = next(i for i, path in enumerate(paths) if path.startswith(f"{columns.names[0]}."))
    groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
    statistics = [group.column(leaf).statistics for group in groups]
    doubtful = [not (s and s.has_null_count and s.null_count == 0) for s in statistics]
    return np.repeat(np.array(doubtful, bool), [group.num_rows for group in groups])


def _faults(file: pq.ParquetFile, columns: Columns, rows: Sequence[str]) -> dict[int, str]:
    """Columns of text that mostly hold numbers are rare, so they can be checked at once."""
    kinds = {field.name: field.type for field in file.schema_arrow}
    faults = {}
    for index, name in enumerate(columns.names):
        if not columns.is_list and not is_number_type(kinds[name]):
            frame = pd.DataFrame({name: file.read([name]).column(0).to_pylist()})
            for fault in numbers_of(frame, rows, columns.location)[1].values():
                faults[index] = fault
    return faults


def _list_width(file: pq.ParquetFile, name: str) -> int:
    for batch in file.iter_batches(64, columns=[name]):
        if width := pc.max(pc.list_value_length(batch.column(0))).as_py():
            return width
    return 0


def _row_names(file: pq.ParquetFile, header: Sequence[str], labels: Labels | None) -> list[str]:
    if labels is None:
        return texts(_index_range(file.schema_arrow) or [""] * file.metadata.num_rows)
    return labels.names(lambda index: texts(file.read([header[index]]).column(0).to_pylist()))


def _annotations(
    source: Source, header: Sequence[str], unused: set[str], rows: list[int]
) -> pd.DataFrame:
    """Read the columns that hold no numbers as text, for some of the rows."""
    ignored = headings.ignored_columns(header, source.options.ignore_columns, source.location)
    names = [name for i, name in enumerate(header) if name in unused and i not in ignored]
    columns: dict[str, list[str]] = {n: [] for n in names if not n.startswith("__index") and rows}
    for location in source.files if columns else ():
        with open_parquet(location) as file:
            for name, cells in file.read(list(columns)).to_pydict().items():
                columns[name] += texts(cells)
    return pd.DataFrame(columns).loc[rows] if columns else pd.DataFrame()


def read(source: Source) -> Draft:
    with open_parquet(source.files[0]) as file:
        header = file.schema_arrow.names
        if len(set(header)) < len(header):
            raise UserError(f"{source.files[0]} has two columns of one name. Rename one.")
        labels = _find_labels(file, source)
        names = tuple(_number_columns(file, source, labels))
        is_list = len(names) == 1 and is_list_type(file.schema_arrow.field(names[0]).type)
        width = _list_width(file, names[0]) if is_list else len(names)
    if not width:
        raise UserError(f"{source.location} has no column of numbers, so the view is empty.")
    pieces: list[Piece] = []
    maybe_empty, faults, all_rows = [], {}, []
    for location in source.files:
        with open_parquet(location) as file:
            if differing := set(header) ^ set(file.schema_arrow.names):
                raise UserError(
                    f"{location} and {source.files[0]} differ in the columns "
                    f"{some(sorted(differing))}. Every file of a view needs the same ones."
                )
            columns = Columns(location, names, width, is_list)
            heights = [file.metadata.row_group(i).num_rows for i in range(file.num_row_groups)]
            rows = _row_names(file, header, labels)
            all_rows += rows
            pieces += cut_into_pieces(columns, heights, rows)
            faults.update(_faults(file, columns, rows))
            maybe_empty.append(_maybe_empty(file, columns))
    doubtful = np.concatenate(maybe_empty)
    doubtful |= is_list and len(doubtful) <= rows_per_piece(width)
    notes = [f"Read {len(source.files):,} Parquet file(s)."]
    corner = header[labels.main] if labels else ""
    unused = set(header) - {*names, corner}
    note_dropped(notes, list(unused), "column(s) of annotations")
    features = [f"{names[0]}_{index}" for index in range(width)] if is_list else texts(names)
    # Parquet's columns are features by custom, so only real evidence turns the table.
    corner = corner if headings.fold(corner) in headings.FEATURE else "sample"
    return Draft(
        source.location,
        features,
        pieces,
        doubtful,
        samples_in="rows" if is_list else None,
        corner=corner,
        faults=faults,
        notes=notes,
        annotations=_annotations(source, header, unused, repeated_rows(all_rows)),
    )
