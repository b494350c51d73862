"""Just enough SVG for the report's figures. Every text and attribute is escaped here."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from html import escape

import numpy as np

INK, MUTED, GRID = "#1f2933", "#66727f", "#e4e8ec"
# Okabe and Ito's colours, which readers with any common colour blindness can tell apart.
COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7a5195", "#333333")
BLUE, ORANGE = COLORS[:2]
GREY = "#a3adb8"
FONT_SIZE = 12
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def _text(value: object) -> str:
    if isinstance(value, float):
        return f"{round(value, 2):g}"
    return escape(_NOT_IN_XML.sub("", str(value)))


def shortened(label: object, most: int = 30) -> str:
    text = str(label)
    return text if len(text) <= most else text[: most - 1] + "\N{HORIZONTAL ELLIPSIS}"


def text_width(text: str) -> float:
    """An estimate that errs wide, since the reader's font is unknown."""
    return sum(8.6 if letter.isupper() or letter in "mw" else 6.6 for letter in text)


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

    def line(
        self, x1: float, y1: float, x2: float, y2: float, color: str, width: float = 1, **more: str
    ) -> None:
        self.add("line", x1=x1, y1=y1, x2=x2, y2=y2, stroke=color, stroke_width=width, **more)

    def label(self, x: float, y: float, text: str, anchor: str = "middle", **more: str) -> None:
        """Text that is centred on `y`."""
        self.add("text", text, x=x, y=y + FONT_SIZE / 3, text_anchor=anchor, **more)

    def legend(self, colors: dict[str, str], left: float = 8) -> None:
        """Added below all that is there, in as many rows as it needs."""
        x, y = left, self.height + 8
        for name, color in colors.items():
            width = text_width(shortened(name)) + 24
            if x > left and x + width > self.width + 12:
                x, y = left, y + 18
            self.add("circle", cx=x + 4, cy=y, r=4.5, fill=color)
            self.label(x + 13, y, shortened(name), "start")
            x += width
        self.height = y + 12

    def markup(self, title: str) -> str:
        size = f'width="{self.width}" height="{self.height}"'
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" {size} role="img" '
            f'aria-label="{_text(title)}" viewBox="0 0 {self.width} {self.height}" fill="{INK}" '
            f'font-family="Helvetica, Arial, sans-serif" font-size="{FONT_SIZE}">'
            f'<rect {size} fill="white"/>{"".join(self._elements)}</svg>'
        )


@dataclass(frozen=True)
class Scale:
    """From values to pixels. Whatever lies beyond the limits, infinity too, stops at them."""

    low: float
    high: float
    start: float
    stop: float
    log: bool = False

    @classmethod
    def covering(
        cls, values: Iterable[float], start: float, stop: float, log: bool = False
    ) -> Scale:
        known = np.array([*values], float)
        known = np.log(known.clip(1 / 64, 64)) if log else known
        known = known[np.isfinite(known)]
        low, high = (known.min(), known.max()) if len(known) else (0, 1)
        margin = 0.04 * (high - low) or 0.5
        limits = np.array([low - margin, high + margin])
        low, high = np.exp(limits) if log else limits
        return cls(low, high, start, stop, log)

    def __call__(self, value: float) -> float:
        ends = [min(max(value, self.low), self.high), self.low, self.high]
        at, low, high = map(math.log, ends) if self.log else ends
        return float(self.start + (at - low) / (high - low) * (self.stop - self.start))

    def ticks(self) -> list[float]:
        most = max(3, abs(self.stop - self.start) / 45)
        if self.log and self.high > 3 * self.low:
            base = 2 ** math.ceil(math.log2(self.high / self.low) / most)
            return [t for power in range(-6, 7) if self.low <= (t := base**power) <= self.high]
        rough = (self.high - self.low) / most
        unit = 10 ** math.floor(math.log10(rough))
        step = unit * next(factor for factor in (1, 2, 5, 10) if factor * unit >= rough)
        first, last = math.ceil(self.low / step), math.floor(self.high / step)
        return [round(count * step, 12) for count in range(first, last + 1)]


def _tick(value: float) -> str:
    text = f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return text.replace("-", "\N{MINUS SIGN}")


def x_axis(svg: Svg, x: Scale, top: float, bottom: float, title: str) -> None:
    for value in x.ticks():
        svg.line(x(value), top, x(value), bottom, GRID)
        svg.label(x(value), bottom + 11, _tick(value), fill=MUTED)
    svg.line(x.start, bottom, x.stop, bottom, GREY)
    centre = min((x.start + x.stop) / 2, svg.width - text_width(title) / 2)
    svg.label(centre, bottom + 29, title)


def y_axis(svg: Svg, y: Scale, left: float, right: float, title: str) -> None:
    for value in y.ticks():
        svg.line(left, y(value), right, y(value), GRID)
        svg.label(left - 5, y(value), _tick(value), "end", fill=MUTED)
    middle = (y.start + y.stop) / 2
    svg.label(9, middle, title, transform=f"rotate(-90 9 {middle:g})")
