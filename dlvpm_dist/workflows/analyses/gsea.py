"""Gene sets: which are enriched at either end of a view's loci ranking."""

import pandas as pd

from dlvpm_dist.analysis.gsea import enrich_loci, testable_sets
from dlvpm_dist.analysis.loci import find_loci
from dlvpm_dist.analysis.scores import neighbours
from dlvpm_dist.config.analyses import Gsea
from dlvpm_dist.errors import UserError
from dlvpm_dist.readers.gene_sets import read_gene_sets
from dlvpm_dist.report import charts
from dlvpm_dist.report.parts import MOST_DLVS_SHOWN, Figure, Part, Section, Table
from dlvpm_dist.report.wording import counted, dlv_title, listing, number, numbers, p_values
from dlvpm_dist.workflows.analyses import Tables
from dlvpm_dist.workflows.finished_run import FinishedRun, patients_of

_FDR = 0.1
_SETS_IN_FIGURE = 8


def check(run: FinishedRun, settings: Gsea) -> None:
    run.views(filter(None, [settings.view, settings.against]))
    if settings.against == settings.view:
        raise UserError("`against` must be another view than the one whose genes are ranked.")
    genes = run.cohort.preprocessors[settings.view].features
    testable_sets(genes, read_gene_sets(settings.gene_sets), settings.min_size, settings.max_size)


def analyze(run: FinishedRun, settings: Gsea) -> Tables:
    scores, confounds = run.held_out(settings), run.confounds(settings.confounds)
    features = run.features(settings.view, patients_of(scores))
    against = [settings.against] if settings.against else neighbours(settings.view, run.edges)
    # Only the statistic is used, so the fewest permutations will do.
    loci = find_loci(features, scores, against, confounds, permutations=19)
    sizes, sets = (settings.min_size, settings.max_size), read_gene_sets(settings.gene_sets)
    table = enrich_loci(loci, sets, *sizes, settings.permutations, run.seed)
    table.insert(0, "view", settings.view)
    return {"gsea": table}


def show(tables: Tables) -> Section:
    table = tables["gsea"].assign(name=lambda table: _short_names(table["gene_set"]))
    found = table[table["fdr"] < _FDR]
    dlvs = list(table["dlv"].unique())[:MOST_DLVS_SHOWN]
    parts: list[Part] = []
    for dlv in dlvs:
        top = table[table["dlv"] == dlv].head(_SETS_IN_FIGURE).sort_values("nes", ascending=False)
        plot = charts.bars(top["name"], top["nes"], "NES", top["fdr"] < _FDR)
        parts.append(Figure(dlv_title(dlv), plot))
    best = found.groupby("dlv", sort=False).head(30 // len(dlvs))
    finding = (
        f"{found['gene_set'].nunique():,} of {counted(table['gene_set'].nunique(), 'gene set')} "
        f"are enriched in {table['view'].iloc[0]} for some DLV (false discovery rate {_FDR})."
    )
    if len(best):
        leading = best.groupby("dlv", sort=False).head(1).head(3).itertuples()
        leads = (f"{s.name} on {dlv_title(s.dlv)} (NES {number(s.nes, 1)})" for s in leading)
        finding += f" Leading sets: {listing(leads)}."
        columns = {
            "DLV": best["dlv"].map(dlv_title),
            "Gene set": best["gene_set"],
            "Genes": best["size"],
            "NES": numbers(best["nes"]),
            "FDR": p_values(best["fdr"]),
            "Leading edge": [listing(genes.split(", ")) for genes in best["leading_edge"]],
        }
        parts.append(Table(columns, "Leading sets with their genes", folded=True))
    return Section(
        "Gene sets",
        finding,
        "Genes are ranked by the loci statistic. A positive normalised enrichment score (NES) "
        "means that a set's genes rise with the DLV, and a negative one that they fall. Grey bars "
        "are not significant. The test ignores co-expression, so use it to rank pathways.",
        parts,
    )


def _short_names(names: pd.Series) -> pd.Series:
    """MSigDB's HALLMARK_E2F_TARGETS, without the prefix that a whole collection shares."""
    prefixes = names.str.extract(r"^([A-Z]+_).", expand=False)
    if prefixes.isna().any() or prefixes.nunique() > 1:
        return names
    return names.str.removeprefix(prefixes.iloc[0]).str.replace("_", " ")
