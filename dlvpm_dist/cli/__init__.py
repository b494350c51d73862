"""The `dlvpm` command. Heavy modules are imported inside the commands that need them."""

import sys
from typing import Annotated

import typer

from dlvpm_dist import __version__
from dlvpm_dist.cli import analyses, apply, examples, jobs, ui
from dlvpm_dist.errors import UserError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for commands in (jobs.app, apply.app, analyses.app, ui.app, examples.app):
    app.add_typer(commands)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Deep latent variable path modelling, on this machine or a Ray cluster."""


def main() -> None:
    try:
        app(prog_name="dlvpm")
    except UserError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    except OSError as error:
        print(f"Error: {error if error.filename else error.strerror or error}", file=sys.stderr)
        sys.exit(1)
