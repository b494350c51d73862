"""The `dlvpm` command. Heavy modules are imported inside the commands that need them."""

import sys
from collections.abc import Container, Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from dlvpm_dist.cli import analyses, apply, examples, jobs, ui
from dlvpm_dist.cli.options import Verbose
from dlvpm_dist.console.messages import log, say
from dlvpm_dist.errors import UserError
from dlvpm_dist.interrupts import Terminated, ending_on_sigterm
from dlvpm_dist.version import __version__


def _show_version(wanted: bool) -> None:
    if wanted:
        say(__version__)
        raise typer.Exit


def _options(
    context: typer.Context,
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
    verbose: Verbose = False,
) -> None:
    """Deep latent variable path modelling, on this machine or a Ray cluster."""
    context.with_resource(_exit_statuses())


@contextmanager
def _exit_statuses() -> Iterator[None]:
    try:
        with ending_on_sigterm():
            yield
    except UserError as error:
        log.error("Error: %s", error)
        sys.exit(2)
    except OSError as error:
        log.error("Error: %s", error if error.filename else error.strerror or error)
        sys.exit(1)
    except KeyboardInterrupt as interrupt:
        log.error("\nInterrupted. The same command goes on from here.")
        sys.exit(143 if isinstance(interrupt, Terminated) else 130)


def make_app(arguments: Container[str]) -> typer.Typer:
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback()(_options)
    for commands in (jobs.app, apply.app, analyses.commands(arguments), ui.app, examples.app):
        app.add_typer(commands)
    return app


def main() -> None:
    make_app(sys.argv)(prog_name="dlvpm")
