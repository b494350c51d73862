"""The views on a circle: the path diagram, and a chord diagram for one DLV."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from dlvpm_dist.report.svg import (
    BLUE,
    COLORS,
    GREY,
    GRID,
    MUTED,
    ORANGE,
    Svg,
    shortened,
    text_width,
)
from dlvpm_dist.report.wording import interval, number

_MOST_VIEWS_WITH_LABELLED_EDGES = 5


def view_color(views: Sequence[str], view: str) -> str:
    return COLORS[views.index(view) % len(COLORS)]


def path_diagram(views: Sequence[str], edges: pd.DataFrame) -> Svg:
    """`edges` has views `a` and `b`, `r` with `low` and `high`, and the baseline's `linear`."""
    count = len(views)
    radius = {2: 150, 3: 165, 4: 215}.get(count, 235)
    angles = 2 * np.pi * (np.arange(count) - 0.5 * (count % 2 == 0)) / count
    centres = radius * np.column_stack([np.sin(angles), -np.cos(angles)])
    names = [shortened(view, 16) for view in views]
    margin = np.array([max(62, max(map(text_width, names)) / 2 + 16), 34])
    centres += margin - centres.min(axis=0)
    svg = Svg(*(centres.max(axis=0) + margin))
    centre_of = dict(zip(views, centres, strict=True))
    for edge in edges.itertuples():
        (x1, y1), (x2, y2) = centre_of[edge.a], centre_of[edge.b]
        tip = f"{edge.a} and {edge.b}: {interval(edge.r, edge.low, edge.high)}"
        color = GREY if edge.low <= 0 else BLUE
        svg.line(x1, y1, x2, y2, color, 1 + 9 * max(edge.r, 0), opacity="0.55", tip=tip)
    for edge in edges.itertuples() if count <= _MOST_VIEWS_WITH_LABELLED_EDGES else ():
        # The diagonals of a square would put both their labels at its centre.
        crosses = count == 4 and abs(views.index(edge.a) - views.index(edge.b)) == 2
        upper, lower = sorted([centre_of[edge.a], centre_of[edge.b]], key=lambda at: at[1])
        x, y = upper + (0.72 if crosses else 0.5) * (lower - upper)
        texts = [(number(edge.r), {"font_weight": "bold", "font_size": "14"})]
        if not math.isnan(edge.low):
            texts.append((f"{number(edge.low)} to {number(edge.high)}", {"fill": MUTED}))
        if not math.isnan(edge.linear):
            texts.append((f"linear {number(edge.linear)}", {"fill": ORANGE}))
        height = 15 * len(texts) + 6
        box = {"x": x - 44, "y": y - height / 2, "width": 88, "height": height, "rx": 6}
        svg.add("rect", "", "", fill="white", stroke=GRID, **box)
        for i, (text, style) in enumerate(texts):
            svg.label(x, y - height / 2 + 11 + 15 * i, text, **style)
    for view, name, (x, y) in zip(views, names, centres, strict=True):
        width = text_width(name) + 28
        box = {"x": x - width / 2, "y": y - 15, "width": width, "height": 30, "rx": 15}
        svg.add("rect", "", view, fill=view_color(views, view), **box)
        svg.label(x, y, name, fill="white", font_weight="bold", font_size="13")
    return svg


def chord_diagram(views: Sequence[str], edges: pd.DataFrame) -> Svg:
    """A ribbon's width is its edge's `r`, on one scale for every DLV: 1 would fill its slot."""
    svg, centre, radius = Svg(204, 204), 102, 78
    gap = min(0.12, 1 / len(views))
    slot = (2 * math.pi - gap * len(views)) / (2 * len(edges))

    def at(angle: float, distance: float = radius) -> str:
        x, y = centre + distance * math.sin(angle), centre - distance * math.cos(angle)
        return f"{x:.1f} {y:.1f}"

    def arc(start: float, stop: float, distance: float = radius) -> str:
        return f"A{distance} {distance} 0 {int(stop - start > math.pi)} 1 {at(stop, distance)}"

    linked = {frozenset(pair) for pair in zip(edges["a"], edges["b"], strict=True)}
    middles: dict[tuple[str, str], float] = {}
    angle = gap / 2
    for i, view in enumerate(views):
        # In this order, the ribbons that leave one view do not cross each other.
        others = [o for o in [*views[i + 1 :], *views[:i]][::-1] if frozenset((view, o)) in linked]
        middles |= {(view, other): angle + slot * (k + 0.5) for k, other in enumerate(others)}
        stop = angle + slot * len(others)
        band = f"M{at(angle, radius + 5)}{arc(angle, stop, radius + 5)}"
        color = view_color(views, view)
        svg.add("path", tip=view, d=band, fill="none", stroke=color, stroke_width=7)
        turn = math.degrees((angle + stop) / 2)
        flipped = 90 < turn < 270
        svg.label(
            centre,
            centre + (radius + 16) * (1 if flipped else -1),
            shortened(view, max(2, int((stop - angle) * radius / 7))),
            transform=f"rotate({turn - 180 * flipped:.0f} {centre} {centre})",
        )
        angle = stop + gap
    for edge in edges.itertuples():
        half = slot * max(edge.r, 0.01) / 2
        one, other = middles[edge.a, edge.b], middles[edge.b, edge.a]
        ribbon = (
            f"M{at(one - half)}{arc(one - half, one + half)}Q{centre} {centre} {at(other - half)}"
            f"{arc(other - half, other + half)}Q{centre} {centre} {at(one - half)}"
        )
        tip = f"{edge.a} and {edge.b}: {interval(edge.r, edge.low, edge.high)}"
        color = GREY if edge.low <= 0 else BLUE
        svg.add("path", tip=tip, d=ribbon, fill=color, fill_opacity=0.4, stroke="white")
    return svg
