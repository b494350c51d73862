"""The kinds of plot. Each is narrow enough to be read on a phone."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from PIL.ImageColor import getrgb

from dlvpm_dist.report.chart import (
    BLUE,
    COLORS,
    GREY,
    INK,
    LINE_HEIGHT,
    MUTED,
    ORANGE,
    Axis,
    Chart,
    Text,
    text_width,
)
from dlvpm_dist.report.wording import dlv_title, interval, number

_ROW, _CELL = 21, 46
_MOST_POINTS_IN_LINE = 300
_DEEPEST_Z = 2.5


def forest(
    labels: Iterable[str],
    rows: np.ndarray,
    title: str,
    reference: float | None = 0,
    log: bool = False,
    marks: Mapping[str, Sequence[float] | pd.Series] | None = None,
    name: str = "",
) -> Chart:
    """`rows` holds a value and its bounds for each label. `marks` are set beside them, by name."""
    beside = [np.asarray(values, float) for values in (marks or {}).values()]
    shown = np.concatenate([rows.ravel(), *beside, [] if reference is None else [reference]])
    chart = _rows(labels, Axis.covering(shown, title, log), reference, 410)
    for i, (value, low, high) in enumerate(rows):
        for values, color in zip(beside, (ORANGE, GREY), strict=False):
            if np.isfinite(values[i]):
                chart.add("tick", [values[i]], [i], color, 14)
        if np.isnan(value):
            continue
        at, *span = np.clip([value, low, high], chart.x.low, chart.x.high)
        if not np.isnan(low):
            chart.add("line", span, [i, i], BLUE)
        for arrow, end, is_cut in (("<", span[0], low < span[0]), (">", span[1], high > span[1])):
            if is_cut:
                chart.add(arrow, [end], [i], BLUE, 9)
        chart.add("dot", [at], [i], BLUE, 8, tip=interval(value, low, high, 3))
    if marks:
        chart.legend = {name: BLUE} | dict(zip(marks, (ORANGE, GREY), strict=False))
    return chart


def bars(
    labels: Iterable[str], values: Iterable[float], title: str, strong: Iterable[bool] | None = None
) -> Chart:
    """Orange above zero and blue below, or grey where not `strong`."""
    lengths = np.nan_to_num([*values])
    chart = _rows(labels, Axis.covering([*lengths, 0], title), 0, 310)
    strong = [True] * len(lengths) if strong is None else strong
    for i, (value, is_strong) in enumerate(zip(lengths, strong, strict=True)):
        color = (ORANGE if value > 0 else BLUE) if is_strong else GREY
        chart.add_box([0, value], [i - 1 / 3, i + 1 / 3], color, tip=number(value, 3))
    return chart


def lines(
    curves: Mapping[str, pd.DataFrame], x_title: str, y_title: str, steps: bool = False
) -> Chart:
    """Each curve has columns `x` and `y`, and may have a band from `low` to `high`."""
    every = pd.concat(curves.values())
    ys = every.drop(columns="x").to_numpy().ravel()
    chart = Chart(Axis.covering(every["x"], x_title), Axis.covering(ys, y_title))
    chart.legend = dict(zip(curves, COLORS, strict=False))
    for name, color in chart.legend.items():
        curve = curves[name].dropna()
        if steps:  # Only the last point, and those where the curve moves, shape it.
            curve = curve[(curve["y"].diff() != 0) | (curve["x"] == curve["x"].max())]
        kept = np.linspace(0, len(curve) - 1, min(len(curve), _MOST_POINTS_IN_LINE)).round()
        curve = curve.iloc[kept.astype(int)]
        if steps:
            curve = curve.iloc[np.arange(2 * len(curve) - 1) // 2]
            curve = curve.assign(x=curve["x"].shift(-1).ffill())
        if "low" in curve:
            band = [*curve["x"], *curve["x"][::-1]], [*curve["low"], *curve["high"][::-1]]
            chart.add("area", *band, color, opacity=0.13)
        chart.add(
            "line" if len(curve) > 1 else "dot",
            curve["x"],
            curve["y"],
            color,
            2 if len(curve) > 1 else 6,
        )
    return chart


def kaplan_meier(steps: pd.DataFrame, time_title: str) -> Chart:
    """Draw the table of `analysis.kaplan_meier`, with censor marks and the numbers at risk."""
    groups = dict(iter(steps.groupby("group", sort=False)))
    names = {"time": "x", "survival": "y", "low": "low", "high": "high"}
    curves = {group: rows[list(names)].rename(columns=names) for group, rows in groups.items()}
    chart = lines(curves, time_title, "Share without the event", steps=True)
    chart.y = replace(chart.y, low=0, high=1.03)
    times = list(chart.x.ticks(chart.width))
    chart.footer.append(("At risk", INK, []))
    for (group, rows), color in zip(groups.items(), COLORS, strict=False):
        censored = rows[rows["censored"] > 0]
        censored = censored[:: len(censored) // _MOST_POINTS_IN_LINE + 1]
        chart.add("tick", censored["time"], censored["survival"], color, 6)
        at_risk = np.append(rows["at_risk"], 0)[np.searchsorted(rows["time"], times)]
        chart.footer.append((group, color, [f"{count:,}" for count in at_risk]))
    chart.legend = {}
    return chart


def scatter(xs: pd.Series, ys: pd.Series, x_title: str, y_title: str, groups: pd.Series) -> Chart:
    """`groups` is categorical, with no more levels than there are colours. Gaps are grey."""
    chart = Chart(Axis.covering(xs, x_title), Axis.covering(ys, y_title))
    colors = dict(zip(groups.cat.categories, COLORS, strict=False))
    fills = groups.astype(object).map(colors).fillna(GREY)
    for fill in fills.value_counts().index:  # The largest group lies lowest.
        size = 6 if len(xs) < 300 else 4
        chart.add("dot", xs[fills == fill], ys[fills == fill], fill, size, opacity=0.8)
    gaps = {"no value": GREY} if colors and groups.isna().any() else {}
    chart.legend = {str(level): color for level, color in colors.items()} | gaps
    return chart


def calibration(bins: pd.DataFrame) -> Chart:
    """Set the `observed`, from `low` to `high`, against the `predicted`."""
    axis = Axis.covering(
        bins[["predicted", "low", "high"]].to_numpy().ravel(), f"Predicted {bins['what'].iloc[0]}"
    )
    chart = Chart(axis, replace(axis, title="Observed"), 230, 230)
    chart.add("line", *[[axis.low, axis.high]] * 2, MUTED, 1, dashed=True)
    for row in bins.itertuples():
        chart.add("line", [row.predicted] * 2, [row.low, row.high], BLUE)
    chart.add("dot", bins["predicted"], bins["observed"], BLUE, 8)
    return chart


def heat_map(
    values: pd.DataFrame, starred: pd.DataFrame, limit: float = 1, digits: int = 2
) -> Chart:
    """Each cell's value, on orange above zero and on blue below. `starred` cells are bold."""
    x = Axis(-0.5, values.shape[1] - 0.5, labels=dict(enumerate(map(str, values.columns))))
    y = Axis.of_rows(values.index)
    chart = Chart(x, y, _CELL * values.shape[1], _height(y))
    for (i, j), value in np.ndenumerate(values.to_numpy(float)):
        shade = 0.03 + 0.67 * min(abs(np.nan_to_num(value)) / limit, 1)
        color, star = ORANGE if value > 0 else BLUE, bool(starred.iloc[i, j])
        chart.add_box([j - 0.49, j + 0.49], [i - 0.48, i + 0.48], color, opacity=shade)
        chart.texts.append(Text(j, i, number(value, digits) + "*" * star, INK, star))
    return chart


def dlv_heat_map(
    table: pd.DataFrame, rows: pd.Index, dlvs: Sequence[str], value: str, limit: float = 1
) -> Chart:
    """Draw a long table with the columns `dlv`, `value` and `starred`, and one named as `rows`."""
    values, starred = (
        table.pivot(index=rows.name, columns="dlv", values=name)
        .reindex(index=rows, columns=dlvs)
        .rename(columns=dlv_title)
        for name in (value, "starred")
    )
    return heat_map(values, starred.eq(True), limit)


def sample_heat_map(scores: pd.DataFrame, groups: Mapping[str, pd.Series]) -> Chart:
    """Give each sample a column, in the order given: its categorical `groups`, then its scores."""
    strips = []
    legend: dict[str, str] = {}
    for labels in groups.values():
        colors = dict(zip(labels.cat.categories, COLORS[2:] + COLORS[:2], strict=False))
        strips.append([getrgb(colors.get(label, "white")) for label in labels[scores.index]])
        legend |= {str(level): color for level, color in colors.items()}
    z = (scores / scores.std() / _DEEPEST_Z).clip(-1, 1).fillna(0).to_numpy().T[..., None]
    shades = 255 + np.abs(z) * (np.where(z > 0, getrgb(ORANGE), getrgb(BLUE)) - 255)
    x = Axis(0, len(scores), f"{len(scores):,} samples", labels={})
    y, image = Axis.of_rows([*groups, *scores]), np.array([*strips, *shades], np.uint8)
    return Chart(x, y, 360, _height(y), image=image, legend=legend)


def _height(rows: Axis) -> float:
    labels = rows.ticks(0).values()
    return len(labels) * (_ROW + LINE_HEIGHT * max(label.count("\n") for label in labels))


def _rows(labels: Iterable[str], x: Axis, reference: float | None, width: float) -> Chart:
    """Frame one labelled row for each label, in about this width with the labels."""
    y = Axis.of_rows(labels)
    chart = Chart(x, y, max(130, width - max(map(text_width, y.ticks(0).values()))), _height(y))
    if reference is not None:
        chart.add("line", [reference] * 2, [y.low, y.high], MUTED, 1, dashed=True)
    return chart
