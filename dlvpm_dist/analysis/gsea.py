"""Gene sets against DLVs, by permuting samples, so that co-expression is respected."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from pydantic import PositiveInt

from dlvpm_dist.analysis.base import Inference, Tables
from dlvpm_dist.analysis.design import Adjustment, confound_matrix
from dlvpm_dist.analysis.finished_run import FinishedRun, patients_of
from dlvpm_dist.analysis.loci import find_loci
from dlvpm_dist.analysis.preranked import GeneSets, enrich, enrich_loci, testable_sets
from dlvpm_dist.analysis.resampling import correlation_p, false_discovery_rates
from dlvpm_dist.analysis.scores import consensus_scores, view_scores
from dlvpm_dist.analysis.verdicts import linked_views, reaches
from dlvpm_dist.config.section import Draws, Location
from dlvpm_dist.data.blocks import filled_with_means
from dlvpm_dist.data.feature_names import gene_symbols
from dlvpm_dist.errors import UserError
from dlvpm_dist.maths.metrics import unit_columns
from dlvpm_dist.readers.formats.gene_sets import read_gene_sets
from dlvpm_dist.report import charts
from dlvpm_dist.report.parts import Figure, Part, Section, Table, shown_dlvs
from dlvpm_dist.report.wording import counted, dlv_title, listing, number, numbers, p_values

__all__ = ["Gsea", "correlate_gene_sets", "enrich", "enrich_loci"]

COLUMNS = ["dlv", "gene_set", "size", "r", "p", "fdr", "p_adjusted", "p_all_dlvs", "leading_edge"]
_LEVEL = 0.05
_SETS_IN_FIGURE, _LEADING_GENES = 8, 10


class Gsea(Inference):
    subject = ("view",)

    view: str
    """The view whose features are genes."""
    gene_sets: Location
    """A GMT file."""
    against: str | None = None
    """Test against this view's DLVs alone. Default: against the mean of the linked views'."""
    min_size: PositiveInt = 15
    """The fewest of the view's genes in a tested set."""
    max_size: PositiveInt = 500
    """The most of the view's genes in a tested set."""
    permutations: Draws = 10_000
    """The number of permutations of the samples."""

    def check(self, run: FinishedRun) -> None:
        super().check(run)
        run.views(filter(None, [self.view, self.against]))
        if self.against == self.view:
            raise UserError("`against` must be another view than the one whose genes are tested.")
        genes = run.cohort.preprocessors[self.view].features
        testable_sets(genes, read_gene_sets(self.gene_sets), self.min_size, self.max_size)

    def tables(self, run: FinishedRun) -> Tables:
        scores, dlvs = self.held_out(run), {}
        for dlv, edges in self.chosen_dlvs(run).items():
            views = linked_views(run, self.view, edges)
            if self.against:
                views = [self.against] if reaches(edges, self.against) else []
            if views:
                dlvs[dlv] = consensus_scores({v: view_scores(scores, v)[[dlv]] for v in views})
        table = pd.DataFrame(columns=COLUMNS)
        if dlvs:
            features = run.features(self.view, patients_of(scores))
            sets = read_gene_sets(self.gene_sets)
            options = self.min_size, self.max_size, self.permutations, run.seed
            table = correlate_gene_sets(
                features, dlvs, sets, run.confounds(self.confounds), *options
            )
        table.insert(0, "view", self.view)
        return {"gsea": table}

    @staticmethod
    def section(tables: Tables) -> Section:
        table = tables["gsea"].assign(name=lambda table: _short_names(table["gene_set"]))
        pages = [_findings(view, page) for view, page in table.groupby("view", sort=False)]
        return Section(
            "Gene sets",
            " ".join(finding for finding, _ in pages),
            "A sample's set score is its mean over the set's genes, less its mean over the others. "
            "Each bar correlates that with a DLV of the linked views. p-values come from permuting "
            "samples, and allow for all sets and DLVs. Grey bars are not significant. A strong "
            "factor touches many sets, so go by the size of the correlation.",
            [part for _, parts in pages for part in parts],
        )


def correlate_gene_sets(
    features: pd.DataFrame,
    dlvs: Mapping[str, pd.DataFrame],
    gene_sets: GeneSets,
    confounds: pd.DataFrame | None = None,
    min_size: int = 15,
    max_size: int = 500,
    permutations: int = 10_000,
    seed: int = 0,
) -> pd.DataFrame:
    """Correlate each sample's set scores with each DLV, and list the strongest sets first.

    `dlvs` maps each DLV's name to a table with that column, which must not be made from these
    features. `p_adjusted` and `p_all_dlvs` are as in `find_loci`. `p` is a t-test's, and `fdr` is
    over all sets and DLVs.
    """
    members = testable_sets(list(features.columns), gene_sets, min_size, max_size)
    genes = unit_columns(filled_with_means(features.to_numpy()))
    total, symbols = genes.sum(axis=1), np.array(gene_symbols(list(features.columns)))
    set_scores = {}
    for name, own in members.items():
        inside = genes[:, own].sum(axis=1)
        set_scores[name] = inside / len(own) - (total - inside) / (len(symbols) - len(own))
    scores, against = pd.DataFrame(set_scores, features.index), {dlv: [dlv] for dlv in dlvs}
    table = find_loci(scores, dlvs, against, confounds, permutations, seed)
    pages = []
    for dlv, page in table.rename(columns={"feature": "gene_set", "statistic": "r"}).groupby(
        "dlv", sort=False
    ):
        values = dlvs[dlv][dlv].reindex(features.index)
        known = values.notna().to_numpy()
        adjustment = Adjustment(confound_matrix(confounds, features.index[known]))
        by_gene = adjustment.residuals(values.to_numpy()[known]) @ genes[known]
        leading = (
            members[name][np.argsort(-np.sign(r) * by_gene[members[name]])[:_LEADING_GENES]]
            for name, r in zip(page["gene_set"], page["r"], strict=True)
        )
        pages.append(
            page.assign(
                size=[len(members[name]) for name in page["gene_set"]],
                p=correlation_p(page["r"].to_numpy(), adjustment.degrees_of_freedom - 1),
                leading_edge=[", ".join(symbols[own]) for own in leading],
            )
        )
    table = pd.concat(pages, ignore_index=True)
    return table.assign(fdr=false_discovery_rates(table["p"].to_numpy()))[COLUMNS]


def _findings(view: str, table: pd.DataFrame) -> tuple[str, list[Part]]:
    table, dlvs = table.assign(found=table["p_all_dlvs"] < _LEVEL), shown_dlvs(table["dlv"])
    parts: list[Part] = []
    for dlv in dlvs:
        top = table[table["dlv"] == dlv].head(_SETS_IN_FIGURE).sort_values("r", ascending=False)
        plot = charts.bars(top["name"], top["r"], "Correlation", top["found"])
        parts.append(Figure(f"{view}: {dlv_title(dlv)}", plot))
    best = table[table["found"]].groupby("dlv", sort=False).head(30 // len(dlvs))
    finding = (
        f"{table.loc[table['found'], 'gene_set'].nunique():,} of "
        f"{counted(table['gene_set'].nunique(), 'gene set')} in {view} go with some DLV, with a "
        f"chance of {_LEVEL} of any false finding."
    )
    if len(best):
        leading = best.groupby("dlv", sort=False).head(1).head(3).itertuples()
        leads = (f"{s.name} on {dlv_title(s.dlv)} (r = {number(s.r)})" for s in leading)
        finding += f" The strongest are {listing(leads)}."
        columns = {
            "DLV": best["dlv"].map(dlv_title),
            "Gene set": best["gene_set"],
            "Genes": best["size"],
            "r": numbers(best["r"]),
            "p over all sets and DLVs": p_values(best["p_all_dlvs"]),
            "Leading genes": [", ".join(genes.split(", ")[:6]) for genes in best["leading_edge"]],
        }
        parts.append(Table(columns, f"{view}: leading sets with their genes", folded=True))
    return finding, parts


def _short_names(names: pd.Series) -> pd.Series:
    """MSigDB's HALLMARK_E2F_TARGETS, without the prefix that a whole collection shares."""
    prefixes = names.str.extract(r"^([A-Z]+_).", expand=False)
    if prefixes.isna().any() or prefixes.nunique() > 1:
        return names
    return names.str.removeprefix(prefixes.iloc[0]).str.replace("_", " ")
