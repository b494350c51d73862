"""From sections to report.html, and to an SVG file for each figure."""

import base64
import re
from collections.abc import Mapping
from importlib.resources import files

import jinja2

from dlvpm_dist.report.parts import MOST_ROWS_SHOWN, Figure, Section
from dlvpm_dist.version import __version__

FIGURES = "report/figures"


def figure_files(sections: Mapping[str, Section]) -> dict[str, Figure]:
    """Every figure, by its file within the run's folder."""
    named: dict[str, Figure] = {}
    for key, section in sections.items():
        for figure in (part for part in section.parts if isinstance(part, Figure)):
            stem = re.sub(r"[^a-z0-9]+", "-", f"{key} {figure.title}".lower())[:80].strip("-")
            taken = f"{FIGURES}/{stem}.svg" in named
            named[f"{FIGURES}/{stem}{f'-{len(named)}' if taken else ''}.svg"] = figure
    return named


def render(title: str, subtitle: str, sections: Mapping[str, Section]) -> str:
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    file_of = {id(figure): name for name, figure in figure_files(sections).items()}
    environment.filters |= {
        "kind": lambda part: type(part).__name__,
        "file": lambda figure: file_of[id(figure)],
        "base64": lambda content: base64.b64encode(content).decode(),
    }
    template = environment.from_string(files(__package__).joinpath("page.html").read_text("utf-8"))
    return template.render(
        title=title,
        subtitle=subtitle,
        sections=sections,
        most_rows=MOST_ROWS_SHOWN,
        version=__version__,
    )
