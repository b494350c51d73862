"""Adding to a finished run: its analyses, comparators and report, without its job's files."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import PurePosixPath
from typing import Any

import pandas as pd

from dlvpm_dist import storage
from dlvpm_dist.analysis.base import Tables
from dlvpm_dist.analysis.finished_run import DLV_COUNT, FinishedRun
from dlvpm_dist.analysis.registry import analysis_class
from dlvpm_dist.compute import Compute
from dlvpm_dist.config.comparators import Compare
from dlvpm_dist.config.loading import validated
from dlvpm_dist.config.section import Section
from dlvpm_dist.console.messages import heartbeat
from dlvpm_dist.errors import UserError, naming
from dlvpm_dist.pipeline.analyze import analyze, check_analysis
from dlvpm_dist.pipeline.compare import compare
from dlvpm_dist.pipeline.job import Job, load_job
from dlvpm_dist.pipeline.report import REPORT, report
from dlvpm_dist.pipeline.report_sections import report_sections
from dlvpm_dist.report.page import figure_files
from dlvpm_dist.report.parts import Figure
from dlvpm_dist.runs.folder import RunFolder
from dlvpm_dist.tracking.store import follow_move
from dlvpm_dist.tuning.space import TRIALS, best_settings, job_with

Given = Mapping[str, Any]


def analysis_tables(path: str, name: str, keys: Given, encoders: Given | None = None) -> Tables:
    """Run an analysis, and write nothing."""
    run, job = _open(RunFolder(path), encoders)
    return tables_of(run, name, keys, job and job.analyses.get(name))


def tables_of(run: FinishedRun, name: str, keys: Given, of_job: Section | None = None) -> Tables:
    analysis = _over(of_job, analysis_class(name), keys, name)
    with naming(f"analyses.{name}"):
        check_analysis(run, analysis)
        return analysis.tables(run)


def report_figures(path: str) -> dict[str, Figure]:
    """Give the figures of a run's report, by the names of their files."""
    run, job = _open(RunFolder(path), None)
    figures = figure_files(report_sections(run, job.report.color_by if job else ()))
    return {PurePosixPath(file).stem: figure for file, figure in figures.items()}


def add_analysis(path: str, name: str, keys: Given, encoders: Given | None = None) -> None:
    with _changing(path, "analyze", encoders) as (run, job, compute):
        analysis = _over(job and job.analyses.get(name), analysis_class(name), keys, name)
        run.folder.refuse_clashes([], analysis.locations().values())
        for mistake in analyze(run, {name: analysis}, compute):
            raise UserError(mistake)


def add_comparison(path: str, keys: Given, workers: int | None) -> pd.DataFrame:
    with _changing(path, "compare", workers=workers) as (run, job, compute):
        return compare(run, _over(job.compare if job else None, Compare, keys, "compare"), compute)


def rewrite_report(path: str, color_by: Sequence[str] = ()) -> str:
    with _changing(path, "report", color_by=color_by) as (run, _, _):
        run.columns(color_by)
    return run.location(REPORT)


@contextmanager
def _changing(
    path: str,
    kind: str,
    encoders: Given | None = None,
    workers: int | None = 0,
    color_by: Sequence[str] = (),
) -> Iterator[tuple[FinishedRun, Job | None, Compute]]:
    """Open a run for a change, which is published together with the report that shows it."""
    _refuse_unfinished(RunFolder(path))  # Before a lock is made in a wrong folder.
    with heartbeat("Working on the run"), RunFolder.for_writing(path) as folder:
        folder.refuse_clashes([kind, "summary", "report"])
        folder.holds_back = True
        follow_move(path)
        run, job = _open(folder, encoders)
        device = job.train.device if job and kind == "compare" else "cpu"
        with Compute(workers, device, storage.absolute(path)) as compute:
            yield run, job, compute
            report(run, color_by or (job.report.color_by if job else ()), compute)
        folder.publish()


def _open(folder: RunFolder, encoders: Given | None) -> tuple[FinishedRun, Job | None]:
    _refuse_unfinished(folder)
    job = None if "apply" in folder.stages else load_job(folder.location("job.yaml"))
    if job and folder.files(DLV_COUNT):
        job = job.with_n_dlvs(storage.read_json(folder.location(DLV_COUNT))["n_dlvs"])
    if job and job.tune:
        job = job_with(job, best_settings(storage.read_json(folder.location(TRIALS))))
    return FinishedRun(folder, job, encoders), job


def _refuse_unfinished(folder: RunFolder) -> None:
    if not {"train", "apply"} & folder.stages.keys():
        raise UserError(
            f"{folder.path} holds no trained run. Give the --out folder of `dlvpm run`, "
            "`dlvpm train` or `dlvpm apply`."
        )


def _over[S: Section](own: Section | None, kind: type[S], keys: Given, name: str) -> S:
    """Check the given keys, over those that the run's job has."""
    inherited = own.model_dump(exclude_unset=True) if own else {}
    return validated(kind, inherited | dict(keys), source=name)
