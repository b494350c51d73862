"""`dlvpm apply` and `dlvpm predict`."""

from typing import Annotated, Literal

import typer

from dlvpm_dist.cli.options import Encoders, Out, Overwrite, RunFolder, Verbose, encoders_by_view

app = typer.Typer()
_Views = Annotated[
    list[str], typer.Option(metavar="NAME=FILE", help="One of the model's views. Repeatable.")
]
_Keys = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="NAME.KEY=VALUE", help="How to read a file, as in rna.values=raw."
    ),
]
_Transfer = Annotated[
    bool | None,
    typer.Option(
        help="Normalise and orthogonalise within the new cohort, without confounds. "
        "Default: only where a view is on another scale than in training."
    ),
]
_CheckScale = Annotated[
    bool, typer.Option(help="Check that each view is on the scale of training.")
]
_MinCoverage = Annotated[
    float | None,
    typer.Option(help="The least share of the model's weight to supply. Default: 0.3."),
]
_Workers = Annotated[
    int | None, typer.Option(min=0, help="1 or more scores on Ray Data; 0 in this process.")
]
_Device = Annotated[
    Literal["auto", "cpu", "cuda"], typer.Option(help="`auto` takes CUDA where there is one.")
]


@app.command()
def apply(
    model: RunFolder,
    view: _Views,
    out: Out,
    clinical: Annotated[
        str | None,
        typer.Option(
            metavar="FILE", help="A clinical table, for confounds, outcomes and later analyses."
        ),
    ] = None,
    column: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=COLUMN", help="A target or covariate that has another name here."
        ),
    ] = None,
    keys: _Keys = None,
    transfer: _Transfer = None,
    check_scale: _CheckScale = True,
    min_coverage: _MinCoverage = None,
    encoder: Encoders = None,
    workers: _Workers = None,
    device: _Device = "auto",
    overwrite: Overwrite = False,
    verbose: Verbose = False,
) -> None:
    """Score a new cohort, which may have any of the model's views."""
    from dlvpm_dist.config.new_cohort import NewCohort, Scoring

    cohort, encoders = (
        NewCohort.of(view, clinical, keys or [], column or []),
        encoders_by_view(encoder),
    )
    options = Scoring.of(transfer=transfer, check_scale=check_scale, min_coverage=min_coverage)

    from dlvpm_dist.pipeline.apply import apply

    apply(model, cohort, out, options, encoders, workers, overwrite, device)


@app.command()
def predict(
    model: RunFolder,
    view: _Views,
    target: Annotated[str, typer.Option(metavar="VIEW", help="The view to predict.")],
    out: Out,
    keys: _Keys = None,
    transfer: _Transfer = None,
    check_scale: _CheckScale = True,
    min_coverage: _MinCoverage = None,
    encoder: Encoders = None,
    workers: _Workers = None,
    device: _Device = "auto",
    overwrite: Overwrite = False,
    verbose: Verbose = False,
) -> None:
    """Predict a view that a new cohort lacks, from any of the model's other views."""
    from dlvpm_dist.config.new_cohort import NewCohort, Scoring

    cohort, encoders = NewCohort.of(view, None, keys or []), encoders_by_view(encoder)
    options = Scoring.of(transfer=transfer, check_scale=check_scale, min_coverage=min_coverage)

    from dlvpm_dist.pipeline.predict import predict

    predict(model, cohort, out, options, encoders, workers, overwrite, device, target)
