"""Drawing a chart as SVG, with margins that fit its labels."""

import base64
import io

import numpy as np
from PIL import Image

from dlvpm_dist.report.chart import (
    GREY,
    GRID,
    LINE_HEIGHT,
    MUTED,
    Chart,
    Mark,
    Text,
    text_width,
    wrapped,
)
from dlvpm_dist.report.svg import Svg, points

_TOP = 8
_SYMBOLS = {"dot": "h0", "tick": "m0 -{0}v{1}", "<": "m{0} -{0}l-{0} {0}l{0} {0}"}
_SYMBOLS[">"] = "m-{0} -{0}l{0} {0}l-{0} {0}"


def drawn(chart: Chart) -> Svg:
    return _Drawing(chart).svg


class _Drawing:
    def __init__(self, chart: Chart) -> None:
        self.chart = chart
        self.x_ticks, self.y_ticks = chart.x.ticks(chart.width), chart.y.ticks(chart.height)
        names = [*self.y_ticks.values(), *(name for name, _, _ in chart.footer), ""]
        self.left = max(map(text_width, names)) + 12 + 18 * bool(chart.y.title)
        self.right, self.bottom = self.left + chart.width, _TOP + chart.height
        self.svg = Svg(max(self.right + 16, text_width(chart.x.title) + 8), self.bottom + 4)
        self._axes()
        if chart.image is not None:
            self._image(chart.image)
        for mark in chart.marks:
            self._mark(mark)
        for text in chart.texts:
            self._text(text)
        for name, color, cells in chart.footer:
            y = self._new_row()
            self.svg.label(self.left - 10, y, name, "end", fill=color)
            for x, cell in zip(self._x([*self.x_ticks]), cells, strict=False):
                self.svg.label(x, y, cell, fill=color)
        self._legend()

    def _x(self, values: object) -> np.ndarray:
        return self.left + self.chart.width * self.chart.x.share(values)

    def _y(self, values: object) -> np.ndarray:
        return self.bottom - self.chart.height * self.chart.y.share(values)

    def _new_row(self, lines: int = 1) -> float:
        """Make room below all that is there, and give its middle."""
        self.svg.height += (height := LINE_HEIGHT * lines + 3)
        return self.svg.height - height / 2 - 1

    def _axes(self) -> None:
        svg, chart = self.svg, self.chart
        is_numeric = chart.y.labels is None
        for y, label in zip(self._y([*self.y_ticks]), self.y_ticks.values(), strict=True):
            if is_numeric:
                svg.line(self.left, y, self.right, y, GRID)
            svg.label(self.left - 6, y, label, "end", **({"fill": MUTED} if is_numeric else {}))
        if chart.y.title:
            middle = _TOP + chart.height / 2
            svg.label(9, middle, chart.y.title, transform=f"rotate(-90 9 {middle:g})")
        if self.x_ticks:
            y = self._new_row(max(label.count("\n") for label in self.x_ticks.values()) + 1)
        for x, label in zip(self._x([*self.x_ticks]), self.x_ticks.values(), strict=True):
            if chart.x.labels is None:
                svg.line(x, _TOP, x, self.bottom, GRID)
            svg.label(x, y, label, fill=MUTED)
        if chart.x.labels is None:
            svg.line(self.left, self.bottom, self.right, self.bottom, GREY)
        if chart.x.title:
            reach = text_width(chart.x.title) / 2
            centre = max(reach, min((self.left + self.right) / 2, svg.width - reach))
            svg.label(centre, self._new_row(), chart.x.title)

    def _image(self, pixels: np.ndarray) -> None:
        image = Image.fromarray(pixels)
        size = max(image.width, round(2 * self.chart.width)), round(2 * self.chart.height)
        image.resize(size, Image.Resampling.NEAREST).save(content := io.BytesIO(), "png")
        href = f"data:image/png;base64,{base64.b64encode(content.getvalue()).decode()}"
        box = {"x": self.left, "y": _TOP, "width": self.chart.width, "height": self.chart.height}
        self.svg.add("image", "", "", href=href, preserveAspectRatio="none", **box)

    def _mark(self, mark: Mark) -> None:
        xs, ys = self._x(mark.xs), self._y(mark.ys)
        if mark.kind == "area":
            self.svg.add(
                "polygon",
                "",
                mark.tip,
                points=points(xs, ys),
                fill=mark.color,
                opacity=mark.opacity,
            )
            return
        style = {"fill": "none", "stroke": mark.color, "opacity": mark.opacity}
        if mark.kind == "line":
            style |= {"stroke_width": mark.size} | (
                {"stroke_dasharray": "3 3"} if mark.dashed else {}
            )
            self.svg.add("polyline", "", mark.tip, points=points(xs, ys), **style)
            return
        # Round caps turn one path into all of the dots.
        symbol = _SYMBOLS[mark.kind].format(mark.size / 2, mark.size)
        path = "".join(f"M{x:.1f} {y:.1f}{symbol}" for x, y in zip(xs, ys, strict=True))
        style["stroke_width"] = mark.size if mark.kind == "dot" else max(1, mark.size / 6)
        self.svg.add("path", "", mark.tip, d=path, stroke_linecap="round", **style)

    def _text(self, text: Text) -> None:
        x, y = float(self._x(text.x)), float(self._y(text.y))
        if text.box:
            width, height = text_width(text.text) + 12, LINE_HEIGHT * text.text.count("\n") + 24
            box = {"x": x - width / 2, "y": y - height / 2, "width": width, "height": height}
            self.svg.add("rect", "", "", fill=text.box, stroke=GRID, rx=8, **box)
        self.svg.label(
            x, y, text.text, fill=text.color, font_weight="bold" if text.bold else "normal"
        )

    def _legend(self) -> None:
        x, y = np.inf, 0.0
        names = [wrapped(name, 36) for name in self.chart.legend]
        lines = 1 + max((name.count("\n") for name in names), default=0)
        for name, color in zip(names, self.chart.legend.values(), strict=True):
            if x + (width := text_width(name) + 24) > self.svg.width + 12:
                x, y = 8, self._new_row(lines)
            self.svg.add("circle", cx=x + 4, cy=y, r=4.5, fill=color)
            self.svg.label(x + 13, y, name, "start")
            x += width
