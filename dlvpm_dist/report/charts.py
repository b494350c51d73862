"""The report's plots. Each is narrow enough to be read on a phone."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pandas as pd

from dlvpm_dist.report.svg import (
    BLUE,
    COLORS,
    GREY,
    INK,
    MUTED,
    ORANGE,
    Scale,
    Svg,
    points,
    shortened,
    text_width,
    x_axis,
    y_axis,
)
from dlvpm_dist.report.wording import interval, number

WIDTH, HEIGHT = 340, 250
_ROW = 21
_MOST_POINTS_IN_LINE = 300


def forest(
    labels: Iterable[str],
    rows: np.ndarray,
    title: str,
    reference: float | None = 0,
    log: bool = False,
    marks: Mapping[str, Sequence[float] | pd.Series] | None = None,
    name: str = "",
) -> Svg:
    """`rows` holds a value and its bounds for each label. `marks` are set beside them, by name."""
    labels, marks = list(labels), marks or {}
    beside = [np.asarray(values, float) for values in marks.values()]
    shown = np.concatenate([rows.ravel(), *beside, [] if reference is None else [reference]])
    svg, x = _rows(labels, shown, title, reference, log, least_width=440)
    for i, (value, low, high) in enumerate(rows):
        y = _row_centre(i)
        for values, color in zip(beside, (ORANGE, GREY), strict=False):
            if np.isfinite(values[i]):
                svg.line(x(values[i]), y - 7, x(values[i]), y + 7, color, 2.5)
        if np.isnan(value):
            continue
        if not np.isnan(low):
            svg.line(x(low), y, x(high), y, BLUE, 2)
        for bound, step in ((low, 6), (high, -6)):
            if bound < x.low or bound > x.high:
                arrow = points([x(bound) + step, x(bound), x(bound) + step], [y - 4, y, y + 4])
                svg.add("polygon", points=arrow, fill=BLUE)
        svg.add("circle", tip=interval(value, low, high, 3), cx=x(value), cy=y, r=4, fill=BLUE)
    if marks:
        svg.legend({name: BLUE} | dict(zip(marks, (ORANGE, GREY), strict=False)))
    return svg


def bars(
    labels: Iterable[str], values: Iterable[float], title: str, strong: Iterable[bool] | None = None
) -> Svg:
    """Orange above zero and blue below, or grey where not `strong`."""
    labels, lengths = list(labels), np.nan_to_num([*values])
    svg, x = _rows(labels, np.append(lengths, 0), title, 0)
    strong = [True] * len(labels) if strong is None else strong
    for i, (value, is_strong) in enumerate(zip(lengths, strong, strict=True)):
        color = (ORANGE if value > 0 else BLUE) if is_strong else GREY
        left, right = sorted([x(0), x(value)])
        size = {"width": right - left, "height": 14}
        svg.add("rect", "", number(value, 3), x=left, y=_row_centre(i) - 7, fill=color, **size)
    return svg


def lines(
    curves: Mapping[str, pd.DataFrame], x_title: str, y_title: str, steps: bool = False
) -> Svg:
    """Each curve has columns `x` and `y`, and may have a band from `low` to `high`."""
    every = pd.concat(curves.values())
    svg, x, y = _plane(every["x"], every.drop(columns="x").to_numpy().ravel(), x_title, y_title)
    colors = dict(zip(curves, COLORS, strict=False))
    for name, color in colors.items():
        curve = curves[name].dropna()
        kept = np.linspace(0, len(curve) - 1, min(len(curve), _MOST_POINTS_IN_LINE)).round()
        curve = curve.iloc[kept.astype(int)]
        xs = [x(value) for value in (curve["x"].repeat(2)[1:] if steps else curve["x"])]
        ys = {
            key: [y(value) for value in (column.repeat(2).iloc[:-1] if steps else column)]
            for key, column in curve.items()
        }
        if "low" in ys:
            band = points(xs + xs[::-1], ys["low"] + ys["high"][::-1])
            svg.add("polygon", points=band, fill=color, opacity=0.13)
        svg.add("polyline", points=points(xs, ys["y"]), fill="none", stroke=color, stroke_width=2)
        if len(xs) == 1:
            svg.add("circle", cx=xs[0], cy=ys["y"][0], r=3, fill=color)
    svg.legend(colors)
    return svg


def scatter(xs: pd.Series, ys: pd.Series, x_title: str, y_title: str, groups: pd.Series) -> Svg:
    """`groups` is categorical, with no more levels than there are colours. Gaps are grey."""
    svg, x, y = _plane(xs, ys, x_title, y_title)
    colors = dict(zip(groups.cat.categories, COLORS, strict=False))
    dots = pd.Series([f"M{x(a):.0f} {y(b):.0f}h0" for a, b in zip(xs, ys, strict=True)], xs.index)
    fills = groups.astype(object).map(colors).fillna(GREY)
    # Round caps turn one path into all of a group's dots. The largest group lies lowest.
    for fill in fills.value_counts().index:
        style = {"stroke_width": 6 if len(dots) < 300 else 4, "stroke_linecap": "round"}
        svg.add("path", "", "", d="".join(dots[fills == fill]), stroke=fill, opacity=0.8, **style)
    if colors:
        svg.legend(colors | ({"no value": GREY} if groups.isna().any() else {}))
    return svg


def heat_map(values: pd.DataFrame, starred: pd.DataFrame, limit: float = 1) -> Svg:
    """Each cell's value, on orange above zero and on blue below. `starred` cells are bold."""
    left = max(text_width(shortened(label, 20)) for label in values.index) + 10
    cell = 46
    svg = Svg(left + cell * values.shape[1] + 4, _ROW * (len(values) + 1) + 6)
    for j, column in enumerate(values.columns):
        svg.label(left + cell * (j + 0.5), 11, column, fill=MUTED)
    for i, (label, row) in enumerate(values.iterrows()):
        top = _ROW * (i + 1)
        svg.label(left - 6, top + 10, shortened(label, 20), "end", tip=str(label))
        for j, value in enumerate(row):
            shade = 0.03 + 0.67 * min(abs(np.nan_to_num(value)) / limit, 1)
            box = {"x": left + cell * j, "y": top, "width": cell - 1, "height": _ROW - 1}
            svg.add("rect", "", "", fill=ORANGE if value > 0 else BLUE, opacity=shade, **box)
            star = starred.iloc[i, j]
            style = {"font_weight": "bold", "fill": INK} if star else {"fill": MUTED}
            svg.label(left + cell * (j + 0.5), top + 10, number(value) + "*" * int(star), **style)
    return svg


def _row_centre(row: int) -> float:
    return 4 + _ROW * (row + 0.5)


def _rows(
    labels: list[str],
    values: np.ndarray,
    title: str,
    reference: float | None,
    log: bool = False,
    least_width: int = WIDTH,
) -> tuple[Svg, Scale]:
    """A frame with one labelled row for each label."""
    left = max(text_width(shortened(label)) for label in labels) + 12
    bottom = 8 + _ROW * len(labels)
    svg = Svg(max(least_width, left + 130), bottom + 40)
    x = Scale.covering(values, left, svg.width - 14, log)
    x_axis(svg, x, 2, bottom, title)
    if reference is not None:
        svg.line(x(reference), 2, x(reference), bottom, MUTED, stroke_dasharray="3 3")
    for i, label in enumerate(labels):
        svg.label(left - 8, _row_centre(i), shortened(label), "end", tip=label)
    return svg, x


def _plane(
    xs: Iterable[float], ys: Iterable[float], x_title: str, y_title: str
) -> tuple[Svg, Scale, Scale]:
    svg = Svg(WIDTH, HEIGHT)
    x, y = Scale.covering(xs, 52, WIDTH - 14), Scale.covering(ys, HEIGHT - 40, 8)
    y_axis(svg, y, x.start, x.stop, y_title)
    x_axis(svg, x, y.stop, y.start, x_title)
    return svg, x, y
