"""Commands on a finished run."""

import typer

app = typer.Typer()
