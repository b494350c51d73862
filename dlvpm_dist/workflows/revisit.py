"""Adding to a finished run: its analyses, comparators and report, without its job's files."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import pandas as pd

from dlvpm_dist.config.analyses import Compare
from dlvpm_dist.config.loading import validated
from dlvpm_dist.workflows.analyze import keep_analyses, settings_for
from dlvpm_dist.workflows.compare import check_comparators, keep_comparison
from dlvpm_dist.workflows.compute import Compute
from dlvpm_dist.workflows.finished_run import FinishedRun
from dlvpm_dist.workflows.lock import locked
from dlvpm_dist.workflows.report import write_report
from dlvpm_dist.workflows.terminal import heartbeat


def add_analysis(
    folder: str, name: str, keys: Mapping[str, Any], encoders: Mapping[str, Any] | None = None
) -> None:
    with _writing(folder, encoders) as run:
        keep_analyses(run, {name: settings_for(run, name, keys)})
        write_report(run)


def add_comparison(folder: str, keys: Mapping[str, Any], workers: int | None) -> pd.DataFrame:
    with _writing(folder) as run:
        own = None if run.applied else run.job.compare
        inherited = own.model_dump(exclude_unset=True) if own else {}
        settings = validated(Compare, inherited | dict(keys), source="compare")
        check_comparators(run, settings)
        with Compute(workers, run.job.train.device, run.location("scratch")) as compute:
            table = keep_comparison(run, settings, compute)
        write_report(run)
    return table


def rewrite_report(folder: str, color_by: Sequence[str] = ()) -> str:
    with _writing(folder) as run:
        run.columns(color_by)
        run.folder.clear("report")
        write_report(run, color_by)
    return run.location("report.html")


@contextmanager
def _writing(folder: str, encoders: Mapping[str, Any] | None = None) -> Iterator[FinishedRun]:
    FinishedRun.open(folder)  # A wrong folder is refused before a lock is made in it.
    with heartbeat("Working on the run"), locked(folder):
        yield FinishedRun.open(folder, encoders)
