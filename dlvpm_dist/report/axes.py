"""Drawing a chart on matplotlib axes."""

from typing import Any

import numpy as np
from matplotlib import pyplot, rc_context
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from dlvpm_dist.report.chart import GRID, LINE_HEIGHT, Chart, Mark, text_width, wrapped

_PIXELS_IN_INCH, _POINTS_IN_PIXEL = 80, 0.9
_MARKERS = {"dot": "o", "tick": "|", "<": "<", ">": ">"}


# Names come from users' files, and a dollar sign in one must not begin a formula.
@rc_context({"text.parse_math": False})
def on_axes(chart: Chart, ax: Axes | None = None) -> Axes:
    ax = ax or _new_axes(chart)
    if chart.image is not None:
        extent = chart.x.low, chart.x.high, chart.y.low, chart.y.high
        ax.imshow(chart.image, extent=extent, aspect="auto", interpolation="nearest")
    for mark in chart.marks:
        _draw(ax, mark)
    for text in chart.texts:
        box = text.box and {"boxstyle": "round,pad=0.5", "fc": text.box, "ec": GRID}
        style: dict[str, Any] = {"color": text.color, "weight": "bold" if text.bold else "normal"}
        ax.text(text.x, text.y, text.text, ha="center", va="center", bbox=box, **style)
    _frame(ax, chart)
    for row, (name, color, cells) in enumerate(chart.footer):
        style = {
            "textcoords": "offset points",
            "color": color,
            "va": "center",
            "annotation_clip": False,
        }
        drop = -44 - LINE_HEIGHT * row
        ax.annotate(name, (0, 0), (-12, drop), "axes fraction", ha="right", **style)
        for x, cell in zip(chart.x.ticks(chart.width), cells, strict=False):
            ax.annotate(cell, (x, 0), (0, drop), ("data", "axes fraction"), ha="center", **style)
    if chart.legend:
        handles = [Patch(color=color) for color in chart.legend.values()]
        names = list(map(wrapped, chart.legend))
        ax.legend(
            handles, names, loc="upper left", bbox_to_anchor=(1, 1), frameon=False, handlelength=0.8
        )
    return ax


def _new_axes(chart: Chart) -> Axes:
    beside = [chart.y.ticks(chart.height).values(), map(wrapped, chart.legend)]
    width = chart.width + 70 + sum(max(map(text_width, texts), default=0) for texts in beside)
    height = max(chart.height + 60 + 17 * len(chart.footer), 20 * len(chart.legend) + 20)
    size = width / _PIXELS_IN_INCH, height / _PIXELS_IN_INCH
    return pyplot.subplots(figsize=size, layout="constrained")[1]


def _draw(ax: Axes, mark: Mark) -> None:
    xs, ys, size = (
        np.asarray(mark.xs, float),
        np.asarray(mark.ys, float),
        mark.size * _POINTS_IN_PIXEL,
    )
    style: dict[str, Any] = {"color": mark.color, "alpha": mark.opacity}
    if mark.kind == "area":
        ax.fill(xs, ys, linewidth=0, **style)
    elif mark.kind == "line":
        ax.plot(
            xs, ys, "--" if mark.dashed else "-", linewidth=size, solid_capstyle="butt", **style
        )
    else:
        edge = max(1, size / 6) * (mark.kind == "tick")
        ax.plot(xs, ys, _MARKERS[mark.kind], markersize=size, markeredgewidth=edge, **style)


def _frame(ax: Axes, chart: Chart) -> None:
    ax.set(xscale="log" if chart.x.log else "linear", xlim=(chart.x.low, chart.x.high))
    ax.set(ylim=(chart.y.low, chart.y.high), xlabel=chart.x.title, ylabel=chart.y.title)
    ax.minorticks_off()
    ax.spines[["top", "right"]].set_visible(False)
    sides = (ax.xaxis, chart.x, chart.width, "bottom"), (ax.yaxis, chart.y, chart.height, "left")
    for drawn, axis, pixels, side in sides:
        ax.spines[side].set_visible(axis.labels is None)
        if axis.labels is not None or axis.log or chart.footer:
            ticks = axis.ticks(pixels)
            drawn.set_ticks(list(ticks), list(ticks.values()))
        if axis.labels is not None:
            drawn.set_tick_params(length=0)
