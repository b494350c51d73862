"""Loci: each view's features against the DLVs of the views linked to it."""

from functools import partial

import pandas as pd

from dlvpm_dist.analysis.loci import find_loci
from dlvpm_dist.analysis.scores import neighbours
from dlvpm_dist.config.analyses import Loci
from dlvpm_dist.report import charts
from dlvpm_dist.report.parts import MOST_DLVS_SHOWN, Figure, Part, Section, Table
from dlvpm_dist.report.svg import shortened
from dlvpm_dist.report.wording import counted, dlv_title, listing, numbers, p_values
from dlvpm_dist.workflows.analyses import Tables
from dlvpm_dist.workflows.finished_run import FinishedRun, patients_of

LINKED = "linked views"
_LEVEL = 0.05


def check(run: FinishedRun, settings: Loci) -> None:
    run.views(settings.also_against or ())


def analyze(run: FinishedRun, settings: Loci) -> Tables:
    scores, confounds = run.held_out(settings), run.confounds(settings.confounds)
    patients = patients_of(scores)
    confounds = None if confounds is None else confounds.reindex(patients)
    alone = run.job.histology if settings.also_against is None else settings.also_against
    test = partial(find_loci, permutations=settings.permutations, seed=run.seed)
    tasks = {}
    for view in settings.views or run.omics_views:
        features = run.features(view, patients)
        families = {LINKED: neighbours(view, run.edges)} | {v: [v] for v in alone if v != view}
        for family, against in families.items():
            tasks[view, family] = partial(test, features, scores, against, confounds)
    pages = dict(zip(tasks, run.compute.map(list(tasks.values())), strict=True))
    table = pd.concat(pages, names=["view", "against", None]).reset_index(["view", "against"])
    columns = sorted(table.columns, key=lambda column: column.startswith("r_"))
    return {"loci": table[columns].reset_index(drop=True)}


def show(tables: Tables) -> Section:
    loci = tables["loci"].assign(found=lambda table: table["p_adjusted"] < _LEVEL)
    dlvs = list(loci["dlv"].unique())[:MOST_DLVS_SHOWN]
    counts, lists, found = [], [], []
    figures: list[Part] = []
    for (view, against), page in loci.groupby(["view", "against"], sort=False):
        title = view if against == LINKED else f"{view} against {against}"
        by_dlv = page.groupby("dlv")["found"].sum()
        counts.append([title, *(f"{n:,}" for n in (page["feature"].nunique(), *by_dlv[dlvs]))])
        n_found = page.loc[page["p_all_dlvs"] < _LEVEL, "feature"].nunique()
        found.append(f"{counted(n_found, 'feature')} of {title}")
        shown = page[page["dlv"].isin(dlvs)]
        top = shown.groupby("dlv", sort=False).head(max(3, 15 // len(dlvs)))
        labels = (
            top["feature"].map(partial(shortened, most=22))
            + " · "
            + top["dlv"].str.removeprefix("dlv")
        )
        plot = charts.bars(labels, top["statistic"], "Statistic", top["found"])
        figures.append(Figure(f"{title}: the strongest features · DLV", plot))
        best = shown.groupby("dlv", sort=False).head(30 // len(dlvs))
        columns = {
            "DLV": best["dlv"].map(dlv_title),
            "Feature": best["feature"],
            "Statistic": numbers(best["statistic"]),
            "Adjusted p": p_values(best["p_adjusted"]),
            "p over all DLVs": p_values(best["p_all_dlvs"]),
        }
        lists.append(Table(columns, f"{title}: leading loci with their p-values", folded=True))
    headings = ["View", "Tested", *map(dlv_title, dlvs)]
    overview = dict(zip(headings, zip(*counts, strict=True), strict=True))
    return Section(
        "Loci",
        f"Significant for some DLV, allowing for all that were tried: {listing(found)}.",
        "The statistic is the harmonic mean of a feature's correlations with a DLV in the other "
        "views, so it is large only if all of them are. p-values come from permuting samples, "
        "and control the chance of any false finding among a view's features. Grey bars are not "
        "significant.",
        [Table(overview, f"Significant features (adjusted p < {_LEVEL})"), *figures, *lists],
    )
