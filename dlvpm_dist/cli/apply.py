"""`dlvpm apply`."""

from typing import Annotated, Literal

import typer

from dlvpm_dist.cli.options import Out, Overwrite, RunFolder, Verbose

app = typer.Typer()


@app.command()
def apply(
    model: RunFolder,
    view: Annotated[
        list[str], typer.Option(metavar="NAME=FILE", help="One of the model's views. Repeatable.")
    ],
    out: Out,
    clinical: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="A clinical table, for confounds and later analyses."),
    ] = None,
    keys: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="NAME.KEY=VALUE", help="How to read a file, as in rna.values=raw."
        ),
    ] = None,
    transfer: Annotated[
        bool | None,
        typer.Option(
            help="Normalise and orthogonalise within the new cohort, without confounds. "
            "Default: only where a view is on another scale than in training."
        ),
    ] = None,
    check_scale: Annotated[
        bool, typer.Option(help="Check that each view is on the scale of training.")
    ] = True,
    min_coverage: Annotated[
        float | None,
        typer.Option(help="The least share of the model's weight to supply. Default: 0.3."),
    ] = None,
    encoder: Annotated[
        list[str] | None,
        typer.Option(metavar="VIEW=MODULE:FACTORY", help="Your own encoder, as in training."),
    ] = None,
    workers: Annotated[
        int | None, typer.Option(min=0, help="1 or more scores on Ray Data; 0 in this process.")
    ] = None,
    device: Annotated[
        Literal["auto", "cpu", "cuda"], typer.Option(help="`auto` takes CUDA where there is one.")
    ] = "auto",
    overwrite: Overwrite = False,
    verbose: Verbose = False,
) -> None:
    """Score a new cohort, which may have any of the model's views."""
    from dlvpm_dist.config.loading import validated
    from dlvpm_dist.config.new_cohort import NewCohort, Scoring, by_name

    cohort = NewCohort.of(view, clinical, keys or [])
    encoders = by_name(encoder or [], "--encoder", "rna=package.module:factory")
    given = {"transfer": transfer, "check_scale": check_scale, "min_coverage": min_coverage}
    options = validated(Scoring, {key: v for key, v in given.items() if v is not None})

    from dlvpm_dist.pipeline.apply import apply

    apply(model, cohort, out, options, encoders, workers, overwrite, device)
