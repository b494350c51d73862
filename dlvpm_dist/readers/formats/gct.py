"""GCT 1.2 and 1.3: features in rows, under a line that gives the size."""

import re
from itertools import islice

from dlvpm_dist.errors import UserError
from dlvpm_dist.readers.draft import Draft
from dlvpm_dist.readers.formats.table import KEYS as KEYS
from dlvpm_dist.readers.formats.table import read_matrix
from dlvpm_dist.readers.ids import headings
from dlvpm_dist.readers.label_columns import Labels
from dlvpm_dist.readers.source import Source
from dlvpm_dist.readers.text.grid import is_gct


def recognises(source: Source) -> bool:
    return source.is_grid and is_gct(source.grid.preamble)


def read(source: Source) -> Draft:
    grid, id_column = source.grid, source.options.id_column
    sizes = [int(size) for size in re.findall(r"\d+", " ".join(grid.preamble[1:2]))]
    if len(sizes) not in (2, 4):
        raise UserError(f"{grid.location}: line 2 of a GCT file must count its rows and columns.")
    height, width, row_annotations, column_annotations = (*sizes, 1, 0)[:4]
    main = (
        headings.named_column(grid.header, id_column, "id_column", grid.location)
        if id_column
        else 0
    )
    # GTEx puts the symbol of each Ensembl ID under Description.
    symbol = 1 if len(sizes) == 2 and main == 0 else None
    labels = Labels(main, frozenset(range(1 + row_annotations)), symbol)
    names = (name for _, part in grid.map(lambda cells: cells.column(main)) for name in part)
    annotation_rows = set(islice(names, column_annotations))
    draft = read_matrix(source, "GCT", labels, annotation_rows)
    found = len(draft.rows), len(list(filter(None, grid.header[1 + row_annotations :])))
    if found != (height, width):
        raise UserError(
            f"{grid.location}: line 2 promises {height:,} rows and {width:,} samples, but there "
            f"are {found[0]:,} and {found[1]:,}. The file may be truncated; download it again."
        )
    draft.samples_in = "columns"
    return draft
