"""Mediation: source view -> mediator -> outcome, for each DLV."""

from dlvpm_dist.analysis.mediation import mediate
from dlvpm_dist.config.analyses import Mediation
from dlvpm_dist.errors import UserError
from dlvpm_dist.report import charts
from dlvpm_dist.report.parts import MOST_DLVS_SHOWN, Figure, Part, Section, Table
from dlvpm_dist.report.wording import counted, dlv_title, intervals, numbers, p_values
from dlvpm_dist.workflows.analyses import Tables
from dlvpm_dist.workflows.finished_run import FinishedRun


def check(run: FinishedRun, settings: Mediation) -> None:
    run.views([settings.mediator, settings.outcome, *settings.sources])
    if len(run.views()) < 3:
        raise UserError("Mediation needs three views: a source, a mediator and an outcome.")


def analyze(run: FinishedRun, settings: Mediation) -> Tables:
    chain = settings.mediator, settings.outcome, settings.sources or None
    scores, confounds = run.held_out(settings), run.confounds(settings.confounds)
    return {"mediation": mediate(scores, *chain, confounds, settings.resamples, run.seed)}


def show(tables: Tables) -> Section:
    table = tables["mediation"]
    mediator, outcome = table.iloc[0][["mediator", "outcome"]]
    parts: list[Part] = []
    for source, page in table.groupby("source", sort=False):
        page = page.head(MOST_DLVS_SHOWN)
        plot = charts.forest(
            page["dlv"].map(dlv_title),
            page[["indirect", "indirect_low", "indirect_high"]].to_numpy(),
            "Effect",
            marks={"direct": page["direct"], "total": page["total"]},
            name="indirect",
        )
        parts.append(Figure(f"{source} → {mediator} → {outcome}", plot))
    columns = {
        "Source": table["source"],
        "DLV": table["dlv"].map(dlv_title),
        "Indirect effect": intervals(table, "indirect", "indirect_"),
        "Direct effect": intervals(table, "direct", "direct_"),
        "Share mediated": numbers(table["proportion_mediated"]),
        "Sobel p": p_values(table["sobel_p"]),
        "FDR": p_values(table["sobel_fdr"]),
    }
    return Section(
        "Mediation",
        f"The path through {mediator} to {outcome} is significant in "
        f"{(table['sobel_fdr'] < 0.05).sum()} of {counted(len(table), 'test')} (Sobel's, at a "
        "false discovery rate of 0.05). This is not proof of cause.",
        "The indirect effect is the part of the source's link to the outcome that runs through "
        "the mediator, with a bootstrap interval. Three noisy readings of one common factor give "
        "the same pattern in any order, and DLVs are built to be such readings.",
        [*parts, Table(columns, "Effects and tests", folded=True)],
    )
