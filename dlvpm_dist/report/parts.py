"""What a report is made of. All text is plain, and is escaped when the page is written."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from dlvpm_dist.report.chart import Chart
from dlvpm_dist.report.drawing import drawn

MOST_DLVS_SHOWN = 8
MOST_ROWS_SHOWN = 30


def shown_dlvs(dlvs: pd.Series) -> list[str]:
    """List the first few of the DLVs that a column names, in order."""
    return sorted(dlvs.unique(), key=lambda dlv: (len(dlv), dlv))[:MOST_DLVS_SHOWN]


@dataclass(frozen=True)
class Figure:
    title: str
    chart: Chart
    patient_level: bool = False
    """Whether single samples can be seen in it, which keeps it out of MLflow."""

    @cached_property
    def markup(self) -> str:
        return drawn(self.chart).markup(self.title)


@dataclass(frozen=True)
class Table:
    """Columns as they are to be read, by heading. Only the first rows are shown."""

    columns: Mapping[str, Sequence[str] | pd.Series]
    title: str = ""
    folded: bool = False

    @property
    def rows(self) -> list[tuple[str, ...]]:
        return list(zip(*(map(str, column) for column in self.columns.values()), strict=True))


@dataclass(frozen=True)
class Picture:
    title: str
    png: bytes


@dataclass(frozen=True)
class Notes:
    title: str
    lines: Sequence[str]


Part = Figure | Table | Picture | Notes


@dataclass(frozen=True)
class Section:
    title: str
    finding: str
    """The result, in a sentence or two."""
    guide: str
    """How to read the section."""
    parts: Sequence[Part]
    basis: str = ""
    """Which samples it rests on."""
    files: Sequence[str] = ()
    """Its full tables, relative to the run's folder."""
