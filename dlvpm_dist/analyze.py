"""The analyses as functions of a run's folder.

    from dlvpm_dist import analyze

    loci = analyze.loci("run", views="rna")
    ratios = analyze.survival("run", time="PFI.time", event="PFI")
    curves = analyze.tables("survival", "run", time="PFI.time", event="PFI")["kaplan_meier"]

Each key of a job's `analyses` is a function here. Its keywords are that analysis's keys, over any
that the run's job gave. It returns the main table, and writes nothing.
"""

import os
from collections.abc import Callable, Mapping
from typing import Any

import pandas as pd

from dlvpm_dist.analysis.registry import ANALYSES, analysis_class
from dlvpm_dist.pipeline.revisit import add_comparison, analysis_tables, rewrite_report

Folder = str | os.PathLike[str]


def tables(
    analysis: str, folder: Folder, encoders: Mapping[str, Any] | None = None, **keys: Any
) -> dict[str, pd.DataFrame]:
    """All of an analysis's tables. Attributions need a user's own `encoders` again, by view."""
    return analysis_tables(os.fspath(folder), analysis, _plain(keys), encoders)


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

    def function(folder: Folder, **keys: Any) -> pd.DataFrame:
        return next(iter(tables(name, folder, **keys).values()))

    keywords = (f"{k}: {v.description}" for k, v in analysis_class(name).model_fields.items())
    function.__name__ = function.__qualname__ = name
    function.__doc__ = "\n".join([ANALYSES[name], "", *keywords])
    return function


def __dir__() -> list[str]:
    return [*ANALYSES, "compare", "report", "tables"]
