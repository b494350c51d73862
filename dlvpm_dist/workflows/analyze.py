"""The analyze stage: each analysis that the job names, kept in `analyses/NAME`."""

import importlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from dlvpm_dist import __version__, formats, storage
from dlvpm_dist.config.analyses import ANALYSES, Analysis, Inference
from dlvpm_dist.config.loading import validated
from dlvpm_dist.data.score_table import read_parquet
from dlvpm_dist.errors import UserError
from dlvpm_dist.report.parts import Section
from dlvpm_dist.report.table_files import write_table
from dlvpm_dist.report.wording import listing
from dlvpm_dist.workflows.analyses import Tables
from dlvpm_dist.workflows.compare import check_comparators
from dlvpm_dist.workflows.fingerprints import file_fingerprint, fingerprint, with_contents
from dlvpm_dist.workflows.finished_run import FinishedRun, patients_of
from dlvpm_dist.workflows.session import Session
from dlvpm_dist.workflows.terminal import say

_FEWEST_HELD_OUT = 10


def analyze(session: Session) -> None:
    run = FinishedRun.of(session)
    try:
        keep_analyses(run, session.job.analyses.asked())
    except UserError:
        from dlvpm_dist.workflows.report import report

        report(session)  # The model and the other analyses are still worth reading.
        raise


def check_analyses(session: Session) -> None:
    """Find the mistakes that need no trained model, before any time is spent on one."""
    job, layout, run = session.job, session.cohort.layout, FinishedRun.of(session)
    n_test = len(layout.test)
    for name, settings in job.analyses.asked().items():
        with _naming(name):
            patients = settings.patients if isinstance(settings, Inference) else None
            if patients == "out_of_fold" and job.cross_validation is None:
                raise UserError("out_of_fold needs `cross_validation: {}` in the job.")
            if patients == "test" and n_test < _FEWEST_HELD_OUT:
                raise UserError(
                    f"{n_test} test samples are too few. Raise split.test, or add "
                    "`cross_validation: {}` to the job and set `patients: out_of_fold`."
                )
            _check(run, name, settings)
    if job.compare:
        check_comparators(run, job.compare)
    run.columns(job.report.color_by)


def settings_for(run: FinishedRun, name: str, keys: Mapping[str, Any]) -> Analysis:
    """The given keys, over those that the run's job has for this analysis."""
    own = None if run.applied else getattr(run.job.analyses, name)
    inherited = own.model_dump(exclude_unset=True) if own else {}
    return validated(ANALYSES[name], inherited | dict(keys), source=name)


def tables_of(run: FinishedRun, name: str, settings: Analysis) -> Tables:
    with _naming(name):
        _check(run, name, settings)
        return _module(name).analyze(run, settings)


def keep_analyses(run: FinishedRun, asked: Mapping[str, Analysis]) -> None:
    """One that fails does not stop the others."""
    mistakes = []
    for name, settings in asked.items():
        try:
            _keep(run, name, settings)
            say(f"\n{name}: {section_of(run, name).finding}")
            say(f"Its tables are in {run.location('analyses', name)}")
        except UserError as error:
            mistakes.append(str(error))
    if mistakes:
        raise UserError("\n".join(mistakes))


def section_of(run: FinishedRun, name: str) -> Section:
    folder = run.location("analyses", name)
    kept = formats.read_manifest(folder, "analysis")
    tables = {key: read_parquet(storage.join(folder, f"{key}.parquet")) for key in kept["tables"]}
    files = [f"analyses/{name}/{key}.csv" for key in tables]
    return replace(_module(name).show(tables), basis=kept["basis"], files=files)


def _keep(run: FinishedRun, name: str, settings: Analysis) -> None:
    sources = ["apply" if run.applied else "train"]
    if isinstance(settings, Inference) and settings.patients == "out_of_fold":
        sources.append("cross_validate")
    with _naming(name):
        listed_files = [file_fingerprint(file) for file in getattr(settings, "table", ())]
        inputs = with_contents(settings), listed_files
    others = {
        stage: run.folder.key_of(stage)
        for stage in sorted(run.folder.stages)
        if stage in sources or stage.startswith(getattr(_module(name), "ALSO_READS", ()))
    }
    scores = file_fingerprint(run.location("scores.parquet"))
    stage, key = f"analyze.{name}", fingerprint(inputs, others, scores, __version__)
    if run.folder.is_done(stage, key):
        return
    tables, folder = tables_of(run, name, settings), run.location("analyses", name)
    with run.folder.stage(stage, key, [f"analyses/{name}"], made_from=sources):
        for title, table in tables.items():
            write_table(folder, title, table)
        kept = {"settings": settings.model_dump(mode="json"), "tables": list(tables)}
        formats.write_manifest(folder, "analysis", kept | {"basis": _basis(run, settings)})


def _check(run: FinishedRun, name: str, settings: Analysis) -> None:
    if run.applied and not settings.on_applied:
        able = listing(name for name, kind in ANALYSES.items() if kind.on_applied)
        raise UserError(f"Give a training run's folder. On an applied cohort, only {able} work.")
    run.views(getattr(settings, "views", ()))
    if isinstance(settings, Inference):
        run.confounds(settings.confounds)
    _module(name).check(run, settings)


def _basis(run: FinishedRun, settings: Analysis) -> str:
    if not isinstance(settings, Inference):
        return ""
    count = len(patients_of(run.held_out(settings)))
    kind = "held-out test samples" if settings.patients == "test" else "samples, out of fold"
    kind = "samples of a new cohort" if run.applied else kind
    sampled = "a draw of " if count == settings.max_patients else ""
    confounds = run.confounds(settings.confounds)
    adjusted = "no confound" if confounds is None else listing(confounds.columns)
    return f"Based on {sampled}{count:,} {kind}, adjusted for {adjusted}."


def _module(name: str) -> Any:
    return importlib.import_module(f"dlvpm_dist.workflows.analyses.{name}")


@contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"analyses.{name}: {error}") from None
