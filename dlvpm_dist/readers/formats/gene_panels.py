"""cBioPortal's gene panels. A gene outside a sample's panel was not measured, and is not 0."""

import re
from typing import Any

import numpy as np
import pandas as pd

from dlvpm_dist.data.feature_names import gene_symbols
from dlvpm_dist.errors import UserError, some
from dlvpm_dist.readers.draft import Draft, allocate
from dlvpm_dist.readers.ids.identifiers import respell
from dlvpm_dist.readers.source import Source
from dlvpm_dist.readers.text.content import files_beside, read_text
from dlvpm_dist.readers.text.grid import open_grid
from dlvpm_dist.readers.text.numbers import is_missing

_TABLE = re.compile(r"data_gene_(panel_)?matrix\.txt(\.gz)?")
_WHOLE_EXOME = re.compile(r"w[egx]s|whole.?(exome|genome)|exome", re.IGNORECASE)


def within_panels(
    source: Source,
    calls: pd.DataFrame,
    samples: pd.Index,
    genes: pd.Index,
    mutated: Any,
    notes: list[str],
) -> Draft | None:
    """Give the sparse matrix `mutated` with gaps outside each sample's panel, if any has one."""
    beside = (
        file for name, file in files_beside(source.files[0]).items() if _TABLE.fullmatch(name)
    )
    if not (table := source.options.gene_panels or next(beside, None)):
        return None
    panel_of = _panel_of_each(table, samples)
    if panel_of.isna().all():
        return None
    lists, called = _gene_lists(table), calls["gene"].groupby(calls["sample"].map(panel_of))
    panels = {name: lists.get(name, set()) for name in panel_of.dropna().unique()}
    # A list may give a gene under an older name than the calls do.
    panels |= {name: panels[name].union(own) for name, own in called}
    unlisted = set(gene_symbols(source.wanted)).difference(genes)
    if panel_of.notna().all():
        unlisted &= set().union(*panels.values())
    names = genes.append(pd.Index(sorted(unlisted)))
    values = allocate(len(samples), len(names), source.location)
    values[:, : len(genes)], values[:, len(genes) :] = mutated.toarray(), 0
    for name, own in panels.items():
        values[np.ix_(panel_of == name, ~names.isin(own))] = np.nan
    notes.append(f"Genes outside a sample's panel ({some(sorted(panels))}) are missing, not 0.")
    if unknown := sorted(panels.keys() - lists.keys()):
        notes.append(
            f"No file lists {some(unknown)}, so a panel is taken as the genes called in it."
        )
    return Draft.held(source.location, list(samples), list(names), values, notes=notes)


def _panel_of_each(location: str, samples: pd.Index) -> pd.Series:
    """Name each sample's panel, with NaN for a whole exome."""
    table = open_grid(location).to_frame()
    if not (columns := [name for name in table.columns[1:] if "mutation" in name.lower()]):
        raise UserError(
            f"{location} needs a column of sample IDs, and then one headed `mutations`."
        )
    panels = pd.Series(table[columns[0]].to_numpy(), respell(list(table.iloc[:, 0]), samples))
    is_panel = [not (is_missing(name) or _WHOLE_EXOME.fullmatch(name)) for name in panels]
    return panels[is_panel & ~panels.index.duplicated()].reindex(samples)


def _gene_lists(table: str) -> dict[str, set[str]]:
    """Read the panels that lie beside the table, by their IDs."""
    lists = {}
    for name, file in files_beside(table).items():
        if name.startswith("data_gene_panel") and not _TABLE.fullmatch(name):
            fields = dict(re.findall(r"^(stable_id|gene_list):(.*)", read_text(file), re.MULTILINE))
            lists[fields.get("stable_id", "").strip()] = set(fields.get("gene_list", "").split())
    return lists
