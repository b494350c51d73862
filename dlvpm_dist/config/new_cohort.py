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

    @classmethod
    def of(cls, **options: Any) -> Scoring:
        """Check a caller's options, where None stands for the default."""
        return validated(cls, {key: value for key, value in options.items() if value is not None})


class NewCohort(Section):
    views: dict[str, MatrixInput]
    clinical: TableInput | None = None
    columns: dict[str, str] = Field(default_factory=dict)
    """For a clinical column that the model knows, its name in this cohort."""

    @classmethod
    def of(
        cls,
        views: Sequence[str],
        clinical: str | None,
        keys: Sequence[str],
        columns: Sequence[str] = (),
    ) -> NewCohort:
        """From `--view NAME=FILE`, `--clinical FILE`, `--set NAME.KEY=VALUE` and `--column`."""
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
            is_nested = key == "ignore_columns" or value.startswith(("[", "{"))
            sections[name][key] = _nested(value) if is_nested else value
        given["columns"] = by_name(columns, "--column", "pam50=subtype")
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


def _nested(text: str) -> list[str] | dict[str, str]:
    """Read `[a, b]` or `{a: b}`. It is not YAML, in which `*_mut` would be an alias."""
    items = [item.strip(" '\"") for item in text.strip("[]{}").split(",") if item.strip()]
    if not text.startswith("{"):
        return items
    return {key.strip(): value.strip() for key, _, value in (i.partition(":") for i in items)}
