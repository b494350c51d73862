"""The analyses as functions of a run's folder, or of a fitted `DLVPM` and held-out samples.

    from dlvpm_dist import analyze

    loci = analyze.loci("run", views="rna")
    ratios = analyze.survival("run", time="PFI.time", event="PFI")
    curves = analyze.tables("survival", "run", time="PFI.time", event="PFI")["kaplan_meier"]
    ratios = analyze.survival(model, held_out, clinical=table, time="PFI.time", event="PFI")

Each key of a job's `analyses` is a function here. Its keywords are that analysis's keys, over any
that the run's job gave. It returns the main table, and writes nothing.
"""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import pandas as pd

from dlvpm_dist.analysis.registry import ANALYSES, analysis_class
from dlvpm_dist.errors import UserError
from dlvpm_dist.pipeline.revisit import add_comparison, analysis_tables, rewrite_report, tables_of

if TYPE_CHECKING:
    from dlvpm_dist.estimator import DLVPM

Folder = str | os.PathLike[str]


def tables(
    analysis: str, folder: Folder | DLVPM, data: Any = None, **keys: Any
) -> dict[str, pd.DataFrame]:
    """Give all of an analysis's tables.

    With a `DLVPM`, `data` holds views, whose samples are tested unless it was fitted on them, and
    `clinical` their table, which for a MuData is its `obs`. With a folder, attributions need a
    user's own `encoders` again, by view.
    """
    if isinstance(folder, str | os.PathLike):
        encoders = keys.pop("encoders", data)
        return analysis_tables(os.fspath(folder), analysis, _plain(keys), encoders)
    if data is None:
        raise UserError(f"Give held-out samples too, as in analyze.{analysis}(model, views).")
    from dlvpm_dist.estimator.held_out import run_in_memory  # It imports torch.

    run = run_in_memory(folder, data, keys.pop("clinical", None))
    return tables_of(run, analysis, _plain(keys))


def compare(folder: Folder, workers: int | None = None, **keys: Any) -> pd.DataFrame:
    """Fit the comparators, keep their scores in the folder, and return the comparison."""
    return add_comparison(os.fspath(folder), keys, workers)


def report(folder: Folder, *color_by: str) -> str:
    """Write the report again, coloured by these clinical columns, and return its location."""
    return rewrite_report(os.fspath(folder), color_by)


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    if pd.api.types.is_list_like(value) and not isinstance(value, pd.DataFrame):
        return [_plain(each) for each in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def __getattr__(name: str) -> Callable[..., pd.DataFrame]:
    if name not in ANALYSES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def function(folder: Folder | DLVPM, data: Any = None, **keys: Any) -> pd.DataFrame:
        return next(iter(tables(name, folder, data, **keys).values()))

    keywords = (f"{k}: {v.description}" for k, v in analysis_class(name).model_fields.items())
    function.__name__ = function.__qualname__ = name
    function.__doc__ = "\n".join([ANALYSES[name], "", *keywords])
    return function


def __dir__() -> list[str]:
    return [*ANALYSES, "compare", "report", "tables"]
