"""Arguments that several commands share."""

from typing import Annotated

import typer

from dlvpm_dist.console.messages import be_verbose

JobFile = Annotated[str, typer.Argument(metavar="JOB", help="The job file.")]
RunFolder = Annotated[str, typer.Argument(metavar="DIR", help="The folder of a finished run.")]
Out = Annotated[str, typer.Option(metavar="DIR", help="The folder or URI to write to.")]
Workers = Annotated[
    int | None, typer.Option(min=0, help="Ray Train workers; 0 runs in this process, without Ray.")
]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a job key, as in model.n_dlvs=3."),
]
Encoders = Annotated[
    list[str] | None,
    typer.Option(metavar="VIEW=MODULE:FACTORY", help="Your own encoder, as in training."),
]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace finished results in DIR.")]
Verbose = Annotated[
    bool,
    typer.Option("--verbose", callback=be_verbose, help="Also show Ray's and MLflow's messages."),
]


def encoders_by_view(encoders: list[str] | None) -> dict[str, str]:
    from dlvpm_dist.config.new_cohort import by_name

    return by_name(encoders or [], "--encoder", "rna=package.module:factory")
