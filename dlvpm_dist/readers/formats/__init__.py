"""The formats that a view's file can have.

To add one, write a module with `recognises(source)`, `read(source)` and `KEYS`, the job keys that
it takes, and list it in `FORMATS`.
"""

from collections.abc import Sequence
from types import ModuleType

from dlvpm_dist.config.inputs import MatrixInput
from dlvpm_dist.errors import UserError, suggestion
from dlvpm_dist.readers.draft import Draft
from dlvpm_dist.readers.formats import (
    gct,
    gdc_star,
    h5ad,
    long,
    maf,
    parquet,
    segments,
    table,
    tenx,
)
from dlvpm_dist.readers.source import Source

FORMATS: dict[str, ModuleType] = {
    "10x": tenx,
    "parquet": parquet,
    "h5ad": h5ad,
    "gct": gct,
    "gdc_star": gdc_star,
    "maf": maf,
    "segments": segments,
    "long": long,
    "table": table,
}
"""The first that recognises a file reads it."""

_FOLDER_FORMATS = {"10x", "parquet", "gdc_star", "maf", "segments"}
# Nothing in these says which rows and columns are data, so that must be worked out.
_PLAIN_TABLES = {"table", "gct", "long", "parquet"}
_COMMON_KEYS = {"path", "format", "sample_sheet"}


def _format_of(source: Source) -> str:
    name = source.options.format or next(n for n, f in FORMATS.items() if f.recognises(source))
    if name not in FORMATS:
        raise UserError(f"{source.location}: unknown format '{name}'. {suggestion(name, FORMATS)}")
    if source.is_folder and name not in _FOLDER_FORMATS:
        raise UserError(
            f"{source.location} is a folder, but not of 10x or Parquet files, STAR counts, MAFs "
            "or segments. Name the file that holds the view."
        )
    return name


def read_file(view: str, options: MatrixInput, wanted: Sequence[str] = ()) -> Draft:
    source = Source(view, options, wanted)
    outputs = [file for file in source.listing if file.endswith("filtered_feature_bc_matrix.h5")]
    if len(outputs) == 1:  # The whole folder of Cell Ranger or Space Ranger.
        source = Source(view, options.model_copy(update={"path": outputs[0]}), wanted)
    name = _format_of(source)
    taken = {*_COMMON_KEYS, *FORMATS[name].KEYS}
    taken |= {"keep_columns", "missing"} if name in _PLAIN_TABLES else set()
    for key in MatrixInput.model_fields.keys() - taken:
        if getattr(options, key) and (key, options.samples_in) != ("samples_in", "rows"):
            raise UserError(
                f"{source.location} is read as format '{name}', for which `{key}` has no meaning. "
                "Remove the key, or set `format`."
            )
    draft: Draft = FORMATS[name].read(source)
    draft.samples_in = options.samples_in or draft.samples_in
    draft.sample_sheet = options.sample_sheet or draft.sample_sheet
    draft.table_options = options if name in _PLAIN_TABLES else None
    return draft
