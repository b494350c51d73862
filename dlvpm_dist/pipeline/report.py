"""The report stage: the summary's tables, and then report.html with its figures."""

from collections.abc import Sequence
from functools import partial

import pandas as pd

from dlvpm_dist import storage
from dlvpm_dist.analysis.factors import factor_table, feature_tables
from dlvpm_dist.analysis.finished_run import DLV_COUNT, OUT_OF_FOLD, FinishedRun, patients_of
from dlvpm_dist.analysis.sample_map import sample_map
from dlvpm_dist.analysis.summary import summary_tables
from dlvpm_dist.analysis.verdicts import VERDICTS
from dlvpm_dist.compute import Compute
from dlvpm_dist.console.messages import now_doing, say
from dlvpm_dist.data.score_table import write_parquet
from dlvpm_dist.pipeline.report_sections import (
    holding_factors,
    outcome_sections,
    report_sections,
    tables_in,
)
from dlvpm_dist.report.page import figure_files, render
from dlvpm_dist.report.sections import answer
from dlvpm_dist.report.table_files import write_table
from dlvpm_dist.report.wording import counted, listing
from dlvpm_dist.runs.folder import Draft
from dlvpm_dist.tracking.tracker import Tracker

REPORT = "report.html"
_SHOWN = ["scores.parquet", "summary", "cross_validation", "comparison", "analyses", "heatmaps"]
_SHOWN += ["outcomes", DLV_COUNT]


def report(
    run: FinishedRun, color_by: Sequence[str], compute: Compute, tracker: Tracker | None = None
) -> None:
    now_doing("Writing the report")
    if not run.applied:
        run.folder.ensure("factors", None, partial(_write_factors, run), ["scores.parquet"])
    summary, title = _summary(run, compute), storage.base_name(run.folder.path)

    def build(draft: Draft) -> None:
        draft.clear()
        sections = report_sections(run, color_by)
        for file, figure in figure_files(sections).items():
            storage.write_bytes(draft.location(file), figure.markup.encode())
            if tracker and not figure.patient_level:
                tracker.text(file.removeprefix("report/"), figure.markup)
        page = render(title, _subtitle(run), sections)
        storage.write_bytes(draft.location(REPORT), page.encode())

    run.folder.ensure("report", (color_by, title), build, _SHOWN)
    if summary:
        say(f"\n{answer.answer(run.views(), summary).finding}")
    for section in outcome_sections(run).values():
        say(f"\n{section.finding}")
    run.folder.after_publishing(lambda: say(f"\nThe report is {run.location(REPORT)}"))


def _write_factors(run: FinishedRun, draft: Draft) -> None:
    write_parquet(draft.location("factors.parquet"), factor_table(run))
    for name, table in feature_tables(run).items():
        write_table(draft.location("summary"), name, table)


def _summary(run: FinishedRun, compute: Compute) -> dict[str, pd.DataFrame]:
    """Keep the tables behind the report's answer, which needs held-out samples."""
    if run.applied or not run.metrics["test"]["edges"]:
        return {}

    def build(draft: Draft) -> None:
        for name, table in summary_tables(run, compute.train).items():
            write_table(draft.location("summary"), name, table)

    def build_map(draft: Draft) -> None:
        if len((factors := holding_factors(run)).columns):
            write_table(
                draft.location("summary"), "map", sample_map(factors, run.seed).reset_index()
            )

    run.folder.ensure("summary", None, build, ["scores.parquet", OUT_OF_FOLD])
    run.folder.ensure("map", None, build_map, ["factors.parquet", VERDICTS])
    return tables_in(run, "summary")


def _subtitle(run: FinishedRun) -> str:
    views = listing(run.views(), 12)
    if run.applied:
        count = counted(len(patients_of(run.scores("test"))), "sample")
        return f"A trained path model, applied to {views} of {count}."
    dlvs = counted(len(run.dlv_names), "DLV")
    count = counted(run.cohort.layout.n_patients, "sample")
    return f"A deep latent variable path model of {views}, with {dlvs}, from {count}."
