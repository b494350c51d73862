"""The GDC's STAR gene counts: one file for each sample, with no sample ID inside it."""

import numpy as np

from dlvpm_dist.errors import UserError
from dlvpm_dist.readers.draft import Draft, allocate, text_fault
from dlvpm_dist.readers.ids import headings
from dlvpm_dist.readers.source import Source
from dlvpm_dist.readers.text.cells import Cells
from dlvpm_dist.readers.text.grid import open_grid
from dlvpm_dist.storage import base_name

KEYS = ("values",)

_SUMMARY_ROW = "N_"


def recognises(source: Source) -> bool:
    return source.is_grid and {"gene_id", "unstranded", "stranded_first"} <= set(source.grid.header)


def _read_sample(location: str, kind: str) -> tuple[list[str], np.ndarray]:
    grid = open_grid(location)
    ids = headings.named_column(grid.header, "gene_id", "format: gdc_star", location)
    value = headings.named_column(grid.header, kind, "values", location)

    def parse(cells: Cells) -> tuple[list[str], np.ndarray]:
        names = cells.column(ids)
        numbers, texts = cells.numbers(np.arange(cells.width) == value, ".")
        if len(texts):
            row = names[texts[0] // cells.width]
            raise UserError(text_fault(location, row, kind, cells.at(texts)[0]))
        return names, numbers[:, value]

    parts = [part for _, part in grid.map(parse)]
    names = [name for part, _ in parts for name in part]
    return names, np.concatenate([np.empty(0), *(values for _, values in parts)])


def read(source: Source) -> Draft:
    header = source.grid.header
    kind = source.options.values or (
        "tpm_unstranded" if "tpm_unstranded" in header else "unstranded"
    )
    genes, _ = _read_sample(source.files[0], kind)
    values = allocate(len(source.files), len(genes), source.location)
    for row, file in enumerate(source.files):
        names, numbers = _read_sample(file, kind)
        if names != genes:
            if sorted(names) != sorted(genes):
                raise UserError(
                    f"{file} lists other genes ({len(names):,} rows) than {source.files[0]} "
                    f"({len(genes):,}). One is truncated, or from another release."
                )
            numbers = numbers[np.argsort(names)[np.argsort(np.argsort(genes))]]
        values[row] = numbers
    is_gene = [not gene.startswith(_SUMMARY_ROW) and gene != "" for gene in genes]
    if "gene_name" in header:
        table = source.grid.to_frame([header.index("gene_id"), header.index("gene_name")])
        symbols = dict(table.to_numpy())
        genes = [headings.gene_name(gene, symbols.get(gene, "")) for gene in genes]
    beside = [file for file in source.listing if base_name(file).startswith("gdc_sample_sheet")]
    sheet = source.options.sample_sheet or (beside[0] if len(beside) == 1 else None)
    samples = [
        base_name(file) if sheet else base_name(file).partition(".")[0] for file in source.files
    ]
    if len(set(samples)) < len(samples):
        raise UserError(
            f"{source.location}: the files' names do not tell the samples apart. "
            "Give each file its own name, and GDC's sheet as `sample_sheet`."
        )
    notes = [
        f"Read '{kind}' from {len(samples):,} STAR count file(s), without the N_ summary rows."
    ]
    notes += [] if sheet else ["With no `sample_sheet`, each sample is named after its file."]
    genes = [gene for gene, keep in zip(genes, is_gene, strict=True) if keep]
    return Draft.held(
        source.location, samples, genes, values[:, is_gene], sample_sheet=sheet, notes=notes
    )
