"""A figure as marks in the data's own units. The report draws it as SVG, and `plot` on axes."""

import math
import re
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

INK, MUTED, GRID = "#1f2933", "#66727f", "#e4e8ec"
# Okabe and Ito's colours, which readers with any common colour blindness can tell apart.
COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7a5195", "#333333")
BLUE, ORANGE = COLORS[:2]
GREY = "#a3adb8"
FONT_SIZE, LINE_HEIGHT = 12, 14


@dataclass(frozen=True)
class Mark:
    """Points, which are joined as a `line`, filled as an `area`, or each drawn as a symbol."""

    kind: Literal["line", "area", "dot", "tick", "<", ">"]
    xs: Any
    ys: Any
    color: str
    size: float = 2
    """In pixels: a line's width, or a symbol's."""
    opacity: float = 1
    dashed: bool = False
    tip: str = ""


@dataclass(frozen=True)
class Text:
    """Lines of text, centred on a point."""

    x: float
    y: float
    text: str
    color: str = INK
    bold: bool = False
    box: str | None = None
    """The colour behind it."""


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    title: str = ""
    log: bool = False
    labels: Mapping[float, str] | None = None
    """In place of numbers and a grid."""

    @classmethod
    def covering(cls, values: Iterable[float], title: str, log: bool = False) -> Axis:
        known = np.array([*values], float)
        known = np.log(known.clip(1 / 64, 64)) if log else known
        known = known[np.isfinite(known)]
        low, high = (known.min(), known.max()) if len(known) else (0, 1)
        limits = np.array([low, high]) + np.array([-1, 1]) * (0.04 * (high - low) or 0.5)
        low, high = np.exp(limits) if log else limits
        return cls(low, high, title, log)

    @classmethod
    def of_rows(cls, labels: Iterable[object]) -> Axis:
        """Rows that are counted from the top."""
        named: dict[float, str] = dict(enumerate(map(wrapped, labels)))
        return cls(len(named) - 0.5, -0.5, labels=named)

    def share(self, values: Any) -> np.ndarray:
        """Place values from 0 to 1. Whatever lies beyond the limits, infinity too, stops there."""
        scale: Any = np.log if self.log else np.asarray
        at = scale(
            np.asarray(values, float).clip(min(self.low, self.high), max(self.low, self.high))
        )
        return np.asarray((at - scale(self.low)) / (scale(self.high) - scale(self.low)))

    def ticks(self, pixels: float) -> Mapping[float, str]:
        if self.labels is not None:
            return self.labels
        most = max(4, pixels / 38)
        if self.log and self.high > 4 * self.low:
            base = 2 ** math.ceil(math.log2(self.high / self.low) / most)
            values = [t for power in range(-6, 7) if self.low <= (t := base**power) <= self.high]
        else:
            rough = (self.high - self.low) / most
            unit = 10 ** math.floor(math.log10(rough))
            step = unit * next(factor for factor in (1, 2, 5, 10) if factor * unit >= rough)
            counts = range(math.ceil(self.low / step), math.floor(self.high / step) + 1)
            values = [round(count * step, 12) for count in counts]
        texts = (f"{v:,.0f}" if abs(v) >= 100 else f"{v:.3g}" for v in values)
        return {v: t.replace("-", "\N{MINUS SIGN}") for v, t in zip(values, texts, strict=True)}


@dataclass
class Chart:
    x: Axis
    y: Axis
    width: float = 274
    height: float = 202
    """In pixels, inside the axes."""
    marks: list[Mark] = field(default_factory=list)
    texts: list[Text] = field(default_factory=list)
    image: np.ndarray | None = None
    """uint8 [rows, columns, 3], which fills the axes."""
    legend: dict[str, str] = field(default_factory=dict)
    """Colours, by name."""
    footer: list[tuple[str, str, Sequence[str]]] = field(default_factory=list)
    """Rows below the axis, each with a name, a colour, and a cell for each tick."""

    def add(self, *mark: Any, **style: Any) -> None:
        self.marks.append(Mark(*mark, **style))

    def add_box(self, xs: Sequence[float], ys: Sequence[float], color: str, **style: Any) -> None:
        self.add("area", np.repeat(xs, 2), [*ys, *ys[::-1]], color, **style)


def wrapped(label: object, width: int = 28) -> str:
    """Break a long label into lines, at its spaces and underscores if it has any."""
    lines = textwrap.wrap(re.sub("_(?=.)", "_ ", str(label)), width)
    return "\n".join(line.replace("_ ", "_") for line in lines)


def text_width(text: str) -> float:
    """An estimate that errs wide, since the reader's font is unknown."""
    return max(
        sum(8.6 if c.isupper() or c in "mw" else 6.6 for c in line) for line in text.split("\n")
    )
