"""A cohort that a trained model is applied to: its files, and how it is scored."""

from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import Field

from dlvpm_dist.config.inputs import MatrixInput, TableInput
from dlvpm_dist.config.loading import validated
from dlvpm_dist.config.section import Section
from dlvpm_dist.errors import UserError, suggestion


class Scoring(Section):
    """How a model is applied."""

    transfer: bool | None = None
    """Normalise and orthogonalise within the new cohort. Default: if it is on another scale."""
    check_scale: bool = True
    """False takes the data to be on the training scale, whatever they look like."""
    min_coverage: Annotated[float, Field(ge=0, le=1)] = 0.3
    """The least share of the model's weight that a view's features must carry."""


class NewCohort(Section):
    views: dict[str, MatrixInput]
    clinical: TableInput | None = None

    @classmethod
    def of(cls, views: Sequence[str], clinical: str | None, keys: Sequence[str]) -> "NewCohort":
        """From `--view NAME=FILE`, `--clinical FILE` and `--set NAME.KEY=VALUE`."""
        paths = by_name(views, "--view", "rna=expression.tsv")
        given: dict[str, Any] = {"views": {name: {"path": path} for name, path in paths.items()}}
        sections = dict(given["views"])
        if clinical:
            sections["clinical"] = given["clinical"] = {"path": clinical}
        sections |= {f"views.{name}": section for name, section in given["views"].items()}
        for dotted, value in by_name(keys, "--set", "rna.samples_in=columns").items():
            name, _, key = dotted.rpartition(".")
            if name not in sections:
                raise UserError(
                    f"--set {dotted}: begin with a view that is given, or with clinical, as in "
                    f"rna.samples_in=columns. {suggestion(name, sections)}"
                )
            sections[name][key] = _listed(value) if key == "ignore_columns" else value
        return validated(cls, given)


def by_name(pairs: Sequence[str], option: str, example: str) -> dict[str, str]:
    """The NAME=VALUE arguments of a repeated option."""
    found: dict[str, str] = {}
    for pair in pairs:
        name, _, value = pair.partition("=")
        if not name or not value:
            raise UserError(f"{option} takes NAME=VALUE, such as {example}, not '{pair}'.")
        if name in found:
            raise UserError(f"{option} names '{name}' twice.")
        found[name] = value
    return found


def _listed(text: str) -> list[str]:
    return [item.strip(" '\"") for item in text.removeprefix("[").removesuffix("]").split(",")]
