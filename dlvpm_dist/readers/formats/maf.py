"""Mutation calls, one a row, as a sample-by-gene matrix of 1 for any non-silent call and else 0.

Reads MAF files, and the similar tables of UCSC Xena and DepMap.
"""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import sparse

from dlvpm_dist.config.inputs import MatrixInput
from dlvpm_dist.errors import UserError, some
from dlvpm_dist.readers.draft import Draft
from dlvpm_dist.readers.formats.gene_panels import within_panels
from dlvpm_dist.readers.formats.variant_classes import changes_protein
from dlvpm_dist.readers.ids import headings
from dlvpm_dist.readers.ids.id_lists import listed_ids
from dlvpm_dist.readers.ids.identifiers import UNSTATED, loose_key, rank_of
from dlvpm_dist.readers.repeats import is_default_entry
from dlvpm_dist.readers.source import Source
from dlvpm_dist.readers.text.grid import Grid, open_grid
from dlvpm_dist.readers.text.numbers import is_missing
from dlvpm_dist.readers.text.words import one_spelling

KEYS = ("sequenced", "gene_panels", "variant_classes", "id_column", "sheet")

_GENE = (*headings.SYMBOL, "gene")
_EFFECT = ("variantclassification", "effect", "variantinfo", "consequence", "mutationtype")
_CALL = (*_EFFECT, "proteinchange", "dnachange", "hgvspshort", "tumorseqallele2")
_NOT_SOMATIC = ("germline", "wildtype", "loh", "none", "post-transcriptional modification")
# Amplification describes a sample's library, and is no verdict on its calls.
_PASSED = {"pass", "wga", "native_wga_mix", "na", "nan"}


def _columns(grid: Grid, id_column: str | None) -> dict[str, int | None]:
    header, samples = grid.header, (*headings.SAMPLE, *headings.PATIENT)
    return {
        "sample": headings.named_or_found(header, id_column, "id_column", grid.location, samples),
        "gene": headings.find_column(header, _GENE),
        "effect": headings.find_column(header, _EFFECT),
        "status": headings.find_column(header, ["mutationstatus"]),
        "validation": headings.find_column(header, ["validationstatus"]),
        "filter": headings.find_column(header, ["filter"]),
        headings.DEFAULT_ENTRY[0]: headings.find_column(header, headings.DEFAULT_ENTRY),
    }


def recognises(source: Source) -> bool:
    if not source.is_grid or len(source.grid.header) > 1000:
        return False
    header = source.grid.header
    has_calls = headings.find_column(header, (*_CALL, "tumorsamplebarcode")) is not None
    has_genes = headings.find_column(header, _GENE) is not None
    return has_calls and (has_genes or headings.find_column(header, _EFFECT[:1]) is not None)


def _read_calls(grid: Grid, options: MatrixInput) -> pd.DataFrame:
    found = _columns(grid, options.id_column)
    columns = {key: index for key, index in found.items() if index is not None}
    # DepMap lists only calls that change the protein; a MAF without classes may hold any.
    is_maf = headings.find_column(grid.header, ["tumorsamplebarcode"]) is not None
    needed = {"sample": "Tumor_Sample_Barcode", "gene": "Hugo_Symbol"}
    for key, heading in (needed | ({"effect": "Variant_Classification"} if is_maf else {})).items():
        if key not in columns:
            raise UserError(
                f"{grid.location} has no column {heading}, which a table of mutations needs. "
                f"It has: {some(grid.header, 12)}."
            )
    calls = grid.to_frame(list(columns.values())).set_axis(list(columns), axis=1)
    calls = calls[(calls["sample"] != "") | (calls["gene"].str.lower() != "total")]
    calls = calls[is_default_entry(calls)]
    if (nameless := calls["sample"] == "").any():
        raise UserError(
            f"{grid.location}: a call in gene '{calls['gene'][nameless].iloc[0]}' names no "
            "sample. Fill in the cell or remove the row."
        )
    counts = np.ones(len(calls), bool)
    if "effect" in calls:
        classes = {
            name: changes_protein(name, options.variant_classes, grid.location)
            for name in calls["effect"].unique()
        }
        counts &= calls["effect"].map(classes).to_numpy(bool)
    if "validation" in calls:
        counts &= ~calls["validation"].str.lower().isin(["invalid", "wildtype"]).to_numpy()
    if "filter" in calls:
        verdicts = {text: re.findall(r"\w+", text.lower()) for text in calls["filter"].unique()}
        passed = [text for text, words in verdicts.items() if _PASSED.issuperset(words)]
        counts &= calls["filter"].isin(passed).to_numpy()
    if "status" in calls:
        counts &= ~calls["status"].str.lower().isin(_NOT_SOMATIC).to_numpy()
    return calls[["sample", "gene"]].assign(counts=counts)


def _without_calls(sequenced: Sequence[str], called: Sequence[str]) -> list[str]:
    """Another spelling of a sample that has calls must not add a row of zeros."""
    ranks: dict[str, set[int]] = {}
    for name in called:
        ranks.setdefault(loose_key(name), set()).add(rank_of(name))

    def has_calls(name: str) -> bool:
        theirs, rank = ranks.get(loose_key(name), set()), rank_of(name)
        return bool(theirs) and (rank in theirs or UNSTATED in (rank, *theirs))

    return [name for name in dict.fromkeys(sequenced) if not has_calls(name)]


def read(source: Source) -> Draft:
    options = source.options
    grids = [source.grid, *(open_grid(file) for file in source.files[1:])]
    calls = pd.concat([_read_calls(grid, options) for grid in grids])
    calls["gene"] = calls["gene"].map(one_spelling(Counter(calls["gene"])))
    sequenced = listed_ids(options.sequenced) if options.sequenced else []
    for line in source.grid.preamble:
        if line.lower().startswith("#sequenced_samples:"):
            sequenced += re.findall(r"[^\s,;]+", line.partition(":")[2])
    called = list(calls["sample"].unique())
    unmutated = _without_calls(sequenced, called)
    samples = pd.Index(called + unmutated)
    genes = pd.Index(
        sorted(g for g in calls["gene"].unique() if not is_missing(g) and g != "Unknown")
    )
    if genes.empty:
        raise UserError(f"{source.location} lists no mutated gene, so the view is empty.")
    hits = calls[calls["counts"] & calls["gene"].isin(genes)].drop_duplicates()
    indices = samples.get_indexer(hits["sample"]), genes.get_indexer(hits["gene"])
    values = sparse.csr_matrix(
        (np.ones(len(hits), np.float32), indices), (len(samples), len(genes))
    )
    notes = [
        f"Read as mutation calls: {calls['counts'].sum():,} of {len(calls):,} are somatic, "
        "non-silent and not failed, and make their gene 1.",
        f"{len(unmutated):,} sequenced sample(s) have no call, and are 0 throughout."
        if sequenced
        else "A sample with no call at all counts as not sequenced; `sequenced` can say otherwise.",
    ]
    return within_panels(source, calls, samples, genes, values, notes) or Draft.held(
        source.location, list(samples), list(genes), values, absent_is_zero=True, notes=notes
    )
