"""Just enough SVG for the report's figures. Every text and attribute is escaped here."""

import math
import re
from collections.abc import Iterable
from html import escape

from dlvpm_dist.report.chart import FONT_SIZE, INK, LINE_HEIGHT

_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def _text(value: object) -> str:
    if isinstance(value, float):
        return f"{round(value, 2):g}"
    return escape(_NOT_IN_XML.sub("", str(value)))


def points(xs: Iterable[float], ys: Iterable[float]) -> str:
    return " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(xs, ys, strict=True))


class Svg:
    def __init__(self, width: float, height: float) -> None:
        self.width, self.height = math.ceil(width), math.ceil(height)
        self._elements: list[str] = []

    def add(self, tag: str, text: str = "", tip: str = "", **attributes: object) -> None:
        """Underscores in an attribute's name become hyphens. `tip` shows on hovering."""
        pairs = "".join(f' {key.replace("_", "-")}="{_text(v)}"' for key, v in attributes.items())
        inner = _text(text) + (f"<title>{_text(tip)}</title>" if tip else "")
        self._elements.append(f"<{tag}{pairs}>{inner}</{tag}>" if inner else f"<{tag}{pairs}/>")

    def line(self, x1: float, y1: float, x2: float, y2: float, color: str) -> None:
        self.add("line", x1=x1, y1=y1, x2=x2, y2=y2, stroke=color, stroke_width=1)

    def label(self, x: float, y: float, text: str, anchor: str = "middle", **more: str) -> None:
        """Add lines of text that are centred on `y`."""
        for number, line in enumerate(lines := text.split("\n")):
            at = y + FONT_SIZE / 3 + LINE_HEIGHT * (number - (len(lines) - 1) / 2)
            self.add("text", line, x=x, y=at, text_anchor=anchor, **more)

    def markup(self, title: str) -> str:
        size = f'width="{self.width}" height="{self.height}"'
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" {size} role="img" '
            f'aria-label="{_text(title)}" viewBox="0 0 {self.width} {self.height}" fill="{INK}" '
            f'font-family="Helvetica, Arial, sans-serif" font-size="{FONT_SIZE}">'
            f'<rect {size} fill="white"/>{"".join(self._elements)}</svg>'
        )
