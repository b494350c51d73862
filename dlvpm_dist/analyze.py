"""The analyses as functions of a run's folder, or of a fitted `DLVPM` and held-out samples.

    from dlvpm_dist import analyze

    loci = analyze.loci("run", views="rna")
    ratios = analyze.survival("run", time="PFI.time", event="PFI")
    curves = analyze.tables("survival", "run", time="PFI.time", event="PFI")["kaplan_meier"]
    ratios = analyze.survival(model, held_out, clinical=table, time="PFI.time", event="PFI")

Each analysis is a function here, which returns its main table and writes nothing. Its keywords are
the analysis's job keys, and they override any that the run's job gave.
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
    """Return all the tables of the analysis with this name, as a dict.

    `folder` is a run's folder or a fitted `DLVPM`. With a `DLVPM`, give views as `data` and their
    clinical table as `clinical`, which for a MuData defaults to its `obs`. Only samples that the
    model was not fitted on are tested. With a folder, the attributions of your own encoders need
    those `encoders` again, by view.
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
