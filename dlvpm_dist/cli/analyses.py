"""Commands on a finished run. An analysis's options are its job keys."""

from collections.abc import Callable, Container
from functools import partial
from inspect import Parameter, Signature
from typing import Annotated, Any

import typer
from pydantic.fields import FieldInfo

from dlvpm_dist.analysis.registry import ANALYSES, analysis_class
from dlvpm_dist.cli.options import Encoders, RunFolder, Verbose, Workers, encoders_by_view
from dlvpm_dist.config.comparators import Compare
from dlvpm_dist.config.job import Report
from dlvpm_dist.config.section import Section


def _option(field: FieldInfo) -> Any:
    """Values stay text, and are checked as a job's are."""
    help = " ".join(str(field.description).replace("`", "").split())
    if field.is_required():
        help += " Required, unless the run's job gives it."
    elif isinstance(field.default, int | str):
        help += f" Default: {field.default}."
    if "tuple" in repr(field.annotation):
        option = typer.Option(metavar="VALUE", help=f"{help} Repeat it for several.")
        return Annotated[list[str] | None, option]
    return Annotated[str | None, typer.Option(metavar="VALUE", help=help)]


def _command(keys: type[Section], work: Callable[..., Any], **more: Any) -> Callable[..., None]:
    """Make a command of job keys. `work` takes the folder, those given, and options in `more`."""

    def command(folder: str, verbose: bool, **options: Any) -> None:
        others = {key: options.pop(key) for key in more}
        work(folder, {key: value for key, value in options.items() if value}, **others)

    fields = sorted(keys.model_fields.items(), key=lambda item: not item[1].is_required())
    types = {key: _option(field) for key, field in fields} | more | {"verbose": Verbose}
    parameters = [Parameter("folder", Parameter.KEYWORD_ONLY, annotation=RunFolder)]
    parameters += [
        Parameter(key, Parameter.KEYWORD_ONLY, default=None, annotation=kind)
        for key, kind in types.items()
    ]
    vars(command)["__signature__"] = Signature(parameters)
    command.__annotations__ = {"folder": RunFolder} | types
    return command


def _analysis(name: str) -> Callable[..., None]:
    def work(folder: str, keys: dict[str, Any], encoder: list[str] | None = None) -> None:
        from dlvpm_dist.pipeline.revisit import add_analysis

        add_analysis(folder, name, keys, encoders_by_view(encoder))

    return work


def _compare(folder: str, keys: dict[str, Any], workers: int | None) -> None:
    from dlvpm_dist.pipeline.revisit import add_comparison

    add_comparison(folder, keys, workers)


def _report(folder: str, keys: dict[str, Any]) -> None:
    from dlvpm_dist.pipeline.revisit import rewrite_report

    rewrite_report(folder, **keys)


def commands(arguments: Container[str]) -> typer.Typer:
    """Make the commands. Only an analysis that the arguments name is imported for its options."""
    app = typer.Typer()
    add = partial(app.command, rich_help_panel="On a finished run")
    for name, purpose in ANALYSES.items():
        keys = analysis_class(name) if name in arguments else Section
        more = {"encoder": Encoders} if getattr(keys, "loads_model", False) else {}
        add(name, help=purpose)(_command(keys, _analysis(name), **more))
    add("compare", help=Compare.__doc__)(_command(Compare, _compare, workers=Workers))
    add("report", help=Report.__doc__)(_command(Report, _report))
    return app
