"""The views on a circle: the path diagram, and a chord diagram for one DLV."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from dlvpm_dist.report.chart import BLUE, COLORS, GREY, Axis, Chart, Text, text_width, wrapped
from dlvpm_dist.report.wording import interval, number

_MOST_VIEWS_WITH_LABELLED_EDGES = 5
_RADIUS = 78


def view_color(views: Sequence[str], view: str) -> str:
    return COLORS[views.index(view) % len(COLORS)]


def path_diagram(views: Sequence[str], edges: pd.DataFrame) -> Chart:
    """`edges` has views `a` and `b` and `r`, and may have `low`, `high` and a `linear` r."""
    edges = edges.reindex(columns=["a", "b", "r", "low", "high", "linear"])
    count = len(views)
    radius = {2: 150, 3: 165, 4: 215}.get(count, 235)
    centres = _on_circle(2 * np.pi * (np.arange(count) - 0.5 * (count % 2 == 0)) / count, radius)
    chart, centre_of = _around(centres, views), dict(zip(views, centres, strict=True))
    for edge in edges.itertuples():
        ends = np.column_stack([centre_of[edge.a], centre_of[edge.b]])
        chart.add("line", *ends, size=1 + 9 * max(edge.r, 0), opacity=0.55, **_style(edge))
    for edge in edges.itertuples() if count <= _MOST_VIEWS_WITH_LABELLED_EDGES else ():
        # The diagonals of a square would put both their labels at its centre.
        crosses = count == 4 and abs(views.index(edge.a) - views.index(edge.b)) == 2
        lower, upper = sorted([centre_of[edge.a], centre_of[edge.b]], key=lambda at: at[1])
        x, y = upper + (0.72 if crosses else 0.5) * (lower - upper)
        text = f"r = {number(edge.r)}"
        text += "" if math.isnan(edge.low) else f"\n{number(edge.low)} to {number(edge.high)}"
        text += "" if math.isnan(edge.linear) else f"\nlinear {number(edge.linear)}"
        chart.texts.append(Text(x, y, text, box="white"))
    for view, (x, y) in centre_of.items():
        chart.texts.append(Text(x, y, wrapped(view, 16), "white", True, view_color(views, view)))
    return chart


def chord_diagram(views: Sequence[str], edges: pd.DataFrame) -> Chart:
    """A ribbon's width is its edge's `r`, on one scale for every DLV: 1 would fill its slot."""
    gap = min(0.12, 1 / len(views))
    slot = (2 * math.pi - gap * len(views)) / (2 * len(edges))
    linked = {frozenset(pair) for pair in zip(edges["a"], edges["b"], strict=True)}
    middles: dict[tuple[str, str], float] = {}
    frame = Axis(-90, 90, labels={})
    chart, angle = Chart(frame, frame, 180, 180), gap / 2
    for i, view in enumerate(views):
        # In this order, the ribbons that leave one view do not cross each other.
        others = [o for o in [*views[i + 1 :], *views[:i]][::-1] if frozenset((view, o)) in linked]
        middles |= {(view, other): angle + slot * (k + 0.5) for k, other in enumerate(others)}
        band = _on_circle(np.linspace(angle, stop := angle + slot * len(others), 24), _RADIUS + 5)
        chart.legend[view], angle = view_color(views, view), stop + gap
        chart.add("line", *band.T, chart.legend[view], 7, tip=view)
    along = np.linspace(0, 1, 16)[:, None]
    for edge in edges.itertuples():
        span = slot * max(edge.r, 0.01) * np.linspace(-0.5, 0.5, 12)
        one, other = (
            _on_circle(middles[pair] + span, _RADIUS)
            for pair in [(edge.a, edge.b), (edge.b, edge.a)]
        )
        there, back = (
            a[-1] * (1 - along) ** 2 + b[0] * along**2 for a, b in [(one, other), (other, one)]
        )
        chart.add("area", *np.vstack([one, there, other, back]).T, opacity=0.4, **_style(edge))
    return chart


def _style(edge: Any) -> dict[str, str]:
    tip = f"{edge.a} and {edge.b}: {interval(edge.r, edge.low, edge.high)}"
    return {"color": GREY if edge.low <= 0 else BLUE, "tip": tip}


def _on_circle(angles: np.ndarray, radius: float) -> np.ndarray:
    """Give points [angles, 2], clockwise from the top."""
    return radius * np.column_stack([np.sin(angles), np.cos(angles)])


def _around(centres: np.ndarray, views: Sequence[str]) -> Chart:
    """Frame the views' names, in units of a pixel."""
    margin = np.array([max(50, *(text_width(wrapped(view, 16)) / 2 + 8 for view in views)), 34])
    low, high = centres.min(0) - margin, centres.max(0) + margin
    x, y = (Axis(low[i], high[i], labels={}) for i in (0, 1))
    return Chart(x, y, *(high - low))
