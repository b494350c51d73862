"""The report's figures on matplotlib axes.

Each function takes tables as `DLVPM` and `analyze` give them, or as a run holds them. It draws on
`ax`, or on a new figure, and returns the axes.
"""

import os
from collections.abc import Mapping
from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from dlvpm_dist.analysis.factors import variance_chart
from dlvpm_dist.analysis.outcomes import accuracy_chart
from dlvpm_dist.analysis.sample_map import MOST_MAPPED
from dlvpm_dist.analysis.sample_map import sample_map as _mapped
from dlvpm_dist.analysis.scores import only_dlvs
from dlvpm_dist.analysis.survival import ratio_chart
from dlvpm_dist.config.comparators import OURS
from dlvpm_dist.errors import UserError, some, suggestion
from dlvpm_dist.pipeline.revisit import report_figures
from dlvpm_dist.report import charts
from dlvpm_dist.report.axes import on_axes
from dlvpm_dist.report.diagrams import path_diagram
from dlvpm_dist.report.sections.samples import cluster_labels, groups_of, heat_map_chart, map_chart
from dlvpm_dist.report.wording import p_value


def figure(folder: str | os.PathLike[str], name: str, ax: Axes | None = None) -> Axes:
    """Draw any figure of a run's report, by the name of its file in report/figures."""
    figures, name = report_figures(os.fspath(folder)), name.removesuffix(".svg")
    if name not in figures:
        raise UserError(f"The report has no figure '{name}'. {suggestion(name, figures)}")
    return on_axes(figures[name].chart, ax)


def path_model(correlations: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Draw the path diagram, with each edge's mean correlation, from `DLVPM.correlations`."""
    edges = correlations.mean(axis=1).reset_index(name="r")
    views = list(dict.fromkeys([*edges["a"], *edges["b"]]))
    return on_axes(path_diagram(views, edges), ax)


def variance_explained(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Draw the per cent of each view's variance that each DLV explains."""
    return on_axes(variance_chart(table.pivot_table("r2", "view", "dlv", sort=False)), ax)


def loadings(
    table: pd.DataFrame, view: str, dlv: int = 1, top: int = 12, ax: Axes | None = None
) -> Axes:
    """Draw a view's largest loadings on one DLV, from `DLVPM.loadings`."""
    rows = _where(table, "view", view).set_index("feature")
    strongest = _dlv(rows, dlv).sort_values(key=abs).tail(top).sort_values(ascending=False)
    return on_axes(charts.bars(strongest.index, strongest, f"Loading on DLV {dlv}"), ax)


def factors(
    table: pd.DataFrame, color: Any = None, x: int = 1, y: int = 2, ax: Axes | None = None
) -> Axes:
    """Draw the samples on two DLVs. `color` is a Series of labels or numbers, indexed by sample."""
    table = _factors(table)
    groups = groups_of(_labels(color, table))
    return on_axes(
        charts.scatter(_dlv(table, x), _dlv(table, y), f"DLV {x}", f"DLV {y}", groups), ax
    )


def sample_map(table: pd.DataFrame, color: Any = None, ax: Axes | None = None) -> Axes:
    """Draw up to 1,000 samples by t-SNE of their factors, coloured by default by cluster."""
    embedding = _mapped(_factors(table))
    labels = cluster_labels(embedding) if color is None else _labels(color, embedding)
    return on_axes(map_chart(embedding, labels), ax)


def heat_map(table: pd.DataFrame, color: Any = None, ax: Axes | None = None) -> Axes:
    """Draw up to 1,000 samples' factors, with similar samples together, below their labels."""
    table = _factors(table)
    table = table.sample(min(len(table), MOST_MAPPED), random_state=0)
    labels = table[[]] if color is None else _labels(color, table).to_frame(color.name or "label")
    return on_axes(heat_map_chart(table, labels), ax)


def kaplan_meier(
    tables: Mapping[str, pd.DataFrame], dlv: int | None = None, ax: Axes | None = None
) -> Axes:
    """Draw the curves of `analyze.tables("survival", ...)`, by predicted risk or by one DLV."""
    table = tables["kaplan_meier"]
    steps = _where(table, "score", f"dlv{dlv}" if dlv else table["score"].iloc[0])
    ax = on_axes(charts.kaplan_meier(steps, steps["time_column"].iloc[0]), ax)
    ax.set_title(f"Log-rank p = {p_value(steps['logrank_p'].iloc[0])}", size="medium")
    return ax


def hazard_ratios(tables: Mapping[str, pd.DataFrame], ax: Axes | None = None) -> Axes:
    """Draw the Cox model of `analyze.tables("survival", ...)`."""
    return on_axes(ratio_chart(_where(tables["hazard_ratios"], "method", OURS)), ax)


def accuracy(tables: Mapping[str, pd.DataFrame], target: str, ax: Axes | None = None) -> Axes:
    """Draw how well each source predicts a target, from `DLVPM.validate`."""
    return on_axes(accuracy_chart(_where(tables["accuracy"], "target", target)), ax)


def calibration(tables: Mapping[str, pd.DataFrame], target: str, ax: Axes | None = None) -> Axes:
    """Draw what was observed against what was predicted, from `DLVPM.validate`."""
    return on_axes(charts.calibration(_where(tables["calibration"], "target", target)), ax)


def _where(table: pd.DataFrame, column: str, value: str) -> pd.DataFrame:
    if (rows := table[table[column] == value]).empty:
        raise UserError(
            f"There is no {column} '{value}'. The table has {some(table[column].unique())}."
        )
    return rows


def _dlv(table: pd.DataFrame, number: int) -> pd.Series:
    if f"dlv{number}" not in table:
        raise UserError(
            f"There is no DLV {number}. Give a number from 1 to {_factors(table).shape[1]}."
        )
    return table[f"dlv{number}"]


def _factors(table: pd.DataFrame) -> pd.DataFrame:
    return only_dlvs(table.set_index("sample") if "sample" in table else table).dropna()


def _labels(color: Any, table: pd.DataFrame) -> pd.Series:
    return pd.Series(color, table.index, dtype=object).rename(None)
