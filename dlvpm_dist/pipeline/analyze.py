"""The analyze stage: each analysis that is asked for, kept in `analyses/NAME`."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd

from dlvpm_dist import formats, storage
from dlvpm_dist.analysis.base import Analysis, Tables
from dlvpm_dist.analysis.finished_run import FinishedRun
from dlvpm_dist.analysis.registry import ANALYSES, analysis_class
from dlvpm_dist.compute import Compute
from dlvpm_dist.console.messages import now_doing, say
from dlvpm_dist.data.score_table import read_parquet
from dlvpm_dist.errors import UserError, naming
from dlvpm_dist.report.parts import Section
from dlvpm_dist.report.table_files import write_table
from dlvpm_dist.report.wording import listing
from dlvpm_dist.runs.fingerprints import with_contents
from dlvpm_dist.runs.folder import Draft


def analyze(run: FinishedRun, asked: Mapping[str, Analysis], compute: Compute) -> list[str]:
    """Run the analyses, and return the mistakes of those that failed."""
    now_doing("Running the analyses")
    folder, mistakes = run.folder, []
    folder.drop("analyze", but=asked)
    comparators = [folder.stages[f"compare.{method}"].key for method in run.comparators]

    def key_of(analysis: Analysis) -> Any:
        return with_contents(analysis), comparators

    sent = {}
    for name, analysis in asked.items() if compute.is_remote else ():
        with suppress(UserError):  # It is raised again below, under the analysis's name.
            if not folder.is_up_to_date(f"analyze.{name}", key_of(analysis), analysis.reads()):
                sent[name] = compute.submit(_results, run, analysis)
    for name, analysis in asked.items():
        try:
            with naming(f"analyses.{name}"):
                build = partial(_keep, run, name, analysis, sent.get(name))
                folder.ensure(f"analyze.{name}", key_of(analysis), build, analysis.reads())
            say(f"\n{name}: {section_of(run, name).finding}")
            say(f"Its tables are in {storage.join(folder.path, 'analyses', name)}")
        except UserError as error:
            mistakes.append(str(error))
    return mistakes


def check_analysis(run: FinishedRun, analysis: Analysis) -> None:
    if run.applied and not analysis.on_applied:
        able = listing(name for name in ANALYSES if analysis_class(name).on_applied)
        raise UserError(f"Give a training run's folder. On an applied cohort, only {able} work.")
    run.views(getattr(analysis, "views", ()))
    analysis.check(run)
    columns = [] if run.applied else analysis.clinical_columns()
    for column, view in run.cohort.features_among(columns).items() if columns else ():
        raise UserError(
            f"'{column}' is also a feature of the view '{view}', so the model has seen it. Name "
            "this analysis in the job and run that with --overwrite, or list the feature under "
            "the view's `ignore_columns`."
        )


def section_of(run: FinishedRun, name: str) -> Section:
    tables, kept = _stored(run, name)
    if kept.get("outdated"):
        finding = f"An earlier release made these tables. Run `dlvpm {name}` for today's tests."
        section = Section(name.title(), finding, "", [])
    elif all(table.empty for table in tables.values()):
        section = Section(name.title(), "No DLV holds up, so there is nothing to test.", "", [])
    else:
        section = analysis_class(name).section(tables)
    files = [f"analyses/{name}/{title}.csv" for title in tables]
    return replace(section, basis=kept["basis"], files=files)


def _results(run: FinishedRun, analysis: Analysis) -> tuple[Tables, str]:
    check_analysis(run, analysis)
    return analysis.tables(run), analysis.basis(run)


def _keep(
    run: FinishedRun, name: str, analysis: Analysis, sent: Callable[[], Any] | None, draft: Draft
) -> None:
    results = None
    with suppress(UserError):  # Only this node may have a file that the analysis names.
        results = sent and sent()
    (tables, basis), folder = results or _results(run, analysis), run.folder
    # A job replaces what a job made. A command adds to it, and what a command added stays.
    earlier = folder.is_intact(stage := f"analyze.{name}") and folder.stages[stage]
    if earlier and analysis.subject and not (earlier.by_job and folder.by_job):
        old, kept = _stored(run, name)
        if not kept.get("outdated"):
            tables, basis = _merged(tables, basis, old, kept["basis"], list(analysis.subject))
    out = draft.location("analyses", name)
    for title, table in tables.items():
        write_table(out, title, table)
    kept = {"settings": analysis.model_dump(mode="json"), "tables": list(tables), "basis": basis}
    formats.write_manifest(out, "analysis", kept)


def _merged(
    tables: Tables, basis: str, earlier: Tables, earlier_basis: str, subject: list[str]
) -> tuple[Tables, str]:
    """Add the earlier rows that are about other subjects than the new ones."""
    merged, others = dict(tables), pd.DataFrame()
    for title in tables.keys() & earlier.keys():
        old, new = (pd.MultiIndex.from_frame(t[title][subject]) for t in (earlier, tables))
        if len(rows := earlier[title][~old.isin(new)]):
            parts = [part for part in (rows, tables[title]) if len(part)]
            merged[title], others = pd.concat(parts, ignore_index=True), rows
    if len(others) and earlier_basis != basis:
        names = listing(others[subject].drop_duplicates().agg(" / ".join, axis=1))
        basis += f" The results for {names} are earlier ones. {earlier_basis}"
    return merged, basis


def _stored(run: FinishedRun, name: str) -> tuple[Tables, formats.Manifest]:
    kept = formats.read_manifest(folder := run.location(f"analyses/{name}"), "analysis")
    tables = {key: read_parquet(storage.join(folder, f"{key}.parquet")) for key in kept["tables"]}
    return tables, kept
