"""Copy-number segments, as the mean in each megabase. Any cohort then has the same features."""

import numpy as np
import pandas as pd

from dlvpm_dist.errors import UserError, some
from dlvpm_dist.readers.draft import Draft, allocate, text_fault
from dlvpm_dist.readers.ids import headings
from dlvpm_dist.readers.repeats import is_default_entry
from dlvpm_dist.readers.source import Source
from dlvpm_dist.readers.text.grid import Grid, open_grid
from dlvpm_dist.readers.text.numbers import find_decimal, matrix_value

KEYS = ("values", "id_column", "sheet", "decimal")

_BIN, _LONGEST_CHROMOSOME = 10**6, 10**10
_HEADINGS = {
    "sample": (*headings.SAMPLE, *headings.PATIENT, "id", "gdcaliquot", "gdcaliquotid"),
    "chromosome": ("chrom", "chromosome", "chr", "contig", "seqnames"),
    "start": ("locstart", "start", "startpos", "startposition", "chromstart"),
    "end": ("locend", "end", "endpos", "endposition", "chromend"),
    "value": ("segmean", "segmentmean", "segcn", "log2", "log2ratio", "copynumber", "value"),
}
_SEX_CHROMOSOMES = {"23": "X", "24": "Y"}


def _columns(grid: Grid, source: Source) -> dict[str, int | None]:
    found = {key: headings.find_column(grid.header, names) for key, names in _HEADINGS.items()}
    for role, key in (("sample", "id_column"), ("value", "values")):
        if name := getattr(source.options, key):
            found[role] = headings.named_column(grid.header, name, key, grid.location)
    return found


def recognises(source: Source) -> bool:
    if not source.is_grid or len(source.grid.header) > 30 or source.options.feature_column:
        return False
    of_genes = headings.find_column(source.grid.header, headings.FEATURE) is not None
    return not of_genes and None not in _columns(source.grid, source).values()


def _read_segments(grid: Grid, source: Source) -> pd.DataFrame:
    found = _columns(grid, source)
    if absent := [role for role, index in found.items() if index is None]:
        raise UserError(
            f"{grid.location} has no column for the segments' {absent[0]}. It has "
            f"{some(grid.header, 12)}. `id_column` and `values` can name theirs."
        )
    cells = grid.to_frame()
    table = cells.iloc[:, list(found.values())].set_axis(list(found), axis=1)
    table = table[is_default_entry(cells)].copy()
    decimal = source.options.decimal or find_decimal(table["value"], grid.location)
    for role in ("start", "end", "value"):
        numbers = [matrix_value(text, decimal) for text in table[role]]
        if None in numbers:
            row = table.iloc[numbers.index(None)]
            raise UserError(text_fault(grid.location, row["sample"], role, row[role]))
        table[role] = np.array(numbers, float)
    table = table.dropna()
    is_sound = table["start"].between(0, table["end"]) & (table["end"] < _LONGEST_CHROMOSOME)
    if not is_sound.all():
        sample, chromosome, start, end, _ = table[~is_sound].iloc[0]
        raise UserError(
            f"{grid.location}: a segment of {sample} on chromosome {chromosome} runs from "
            f"{start:,.0f} to {end:,.0f}. Mend the row."
        )
    names = table["chromosome"].str.upper().str.removeprefix("CHR").str.removesuffix(".0")
    return table.assign(chromosome=names.replace(_SEX_CHROMOSOMES))


def read(source: Source) -> Draft:
    grids = [source.grid, *map(open_grid, source.files[1:])]
    table = pd.concat([_read_segments(grid, source) for grid in grids], ignore_index=True)
    rows, samples = pd.factorize(table["sample"])
    features, blocks = [], []
    for chromosome, own in table.groupby("chromosome"):
        starts, ends = (own["start"] - 1).clip(lower=0).to_numpy(), own["end"].to_numpy()
        first, last = (starts // _BIN).astype(int), (np.maximum(ends - 1, 0) // _BIN).astype(int)
        counts, width = last - first + 1, last.max() + 1
        # One entry for each segment and each bin that it touches.
        segment = np.repeat(np.arange(len(own)), counts)
        bins = np.arange(len(segment)) - np.repeat(counts.cumsum() - counts - first, counts)
        bases = np.minimum(ends[segment], (bins + 1) * _BIN)
        bases -= np.maximum(starts[segment], bins * _BIN)
        cells = rows[own.index][segment] * width + bins
        means = allocate(len(samples), width, source.location)
        covered = np.bincount(cells, bases, means.size)
        with np.errstate(invalid="ignore"):
            total = np.bincount(cells, bases * own["value"].to_numpy()[segment], means.size)
            means[:] = (total / covered).reshape(means.shape)
        seen = np.unique(bins)
        features += [f"chr{chromosome}:{start}-{start + 1}Mb" for start in seen]
        blocks.append(means[:, seen])
    if not blocks:
        raise UserError(f"{source.location} lists no segment, so the view is empty.")
    note = f"Read {len(table):,} copy-number segments, as their mean in each megabase."
    return Draft.held(source.location, list(samples), features, np.hstack(blocks), notes=[note])
