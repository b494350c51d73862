"""Commands that write a cohort to try."""

from typing import Annotated

import typer

from dlvpm_dist.cli.options import Out
from dlvpm_dist.console.messages import heartbeat, say

app = typer.Typer()


@app.command()
def example(out: Out) -> None:
    """Write the five-view TCGA lung sample that the deep-lvpm package ships."""
    from dlvpm_dist.examples.lung import write_lung
    from dlvpm_dist.examples.writing import write_example

    _announce(write_example(out, write_lung))


@app.command()
def download(
    names: Annotated[
        list[str],
        typer.Argument(
            metavar="NAME...",
            help="Any of tcga_brca_769, genesets_gsea, scanb_brca_rna, tcga_acc_mini and her2st.",
        ),
    ],
) -> None:
    """Fetch the public data that the files in jobs/ read.

    They go into the folder that DLVPM_REFERENCE_DATA names, or else into ~/dlvpm_data.
    """
    from dlvpm_dist.config.locations import reference_data_folder
    from dlvpm_dist.examples import public_cohorts

    with heartbeat("Downloading and converting"):
        public_cohorts.download(names, reference_data_folder())


@app.command()
def simulate(
    out: Out,
    samples: Annotated[
        int | None,
        typer.Option(
            min=20, max=20_000_000, help="The number of samples: 600, or 150 with slides."
        ),
    ] = None,
    features: Annotated[
        int, typer.Option(min=5, max=1_000_000, help="The number of features in a view.")
    ] = 200,
    views: Annotated[int, typer.Option(min=2, max=32, help="The number of views.")] = 3,
    factors: Annotated[int, typer.Option(min=1, max=100, help="The number of shared factors.")] = 3,
    noise: Annotated[float, typer.Option(min=0, help="The SD of each feature's noise.")] = 2,
    missing: Annotated[float, typer.Option(min=0, max=0.9, help="The share lacking a view.")] = 0,
    site_effect: Annotated[float, typer.Option(min=0, help="The SD of site effects.")] = 0.5,
    nonlinear: Annotated[bool, typer.Option(help="Fold the last factor in one view.")] = False,
    slides: Annotated[bool, typer.Option(help="Add a small slide for each sample.")] = False,
    seed: int = 0,
) -> None:
    """Write a cohort with known factors, sites and survival."""
    from dlvpm_dist.examples.simulation import Simulation

    samples = samples or (150 if slides else 600)
    simulation = Simulation(
        samples, features, views, factors, noise, missing, site_effect, nonlinear, seed, slides
    )
    _announce(simulation.write(out))


def _announce(job: str) -> None:
    say(f"Wrote {job}. Run it with: dlvpm run {job} --out DIR")
