"""Commands that run a job file, whole or up to one of its stages."""

import typer

from dlvpm_dist.cli.options import JobFile, Out, Overrides, Overwrite, Verbose, Workers
from dlvpm_dist.pipeline.job import load_job

app = typer.Typer()

# Command: its last stage, and its help.
_COMMANDS = {
    "run": (None, "Do everything that the job names. A rerun goes on from where it stopped."),
    "tile": ("tile", "Cut the job's slides into tiles of tissue."),
    "pretrain": ("pretrain", "Train DLVPM-Twins on the training patients' tiles."),
    "embed": ("embed", "Turn a sample of each patient's tiles into features."),
    "prepare": (
        "prepare",
        "Read, align, split and preprocess the cohort, and give an account of it.",
    ),
    "tune": ("train", "Run the job's sweep, or else the paper's grid, and refit the best trial."),
    "train": ("train", "Run the job as far as the trained model and its scores."),
}


def _add_command(name: str, last_stage: str | None, help: str) -> None:
    @app.command(name, help=help)
    def command(
        job: JobFile,
        out: Out,
        workers: Workers = None,
        overrides: Overrides = None,
        overwrite: Overwrite = False,
        verbose: Verbose = False,
    ) -> None:
        changes = [*(overrides or []), *([] if workers is None else [f"workers={workers}"])]
        checked = load_job(job, changes)
        if name == "tune" and checked.tune is None:
            checked = load_job(job, [*changes, "tune={}"])

        from dlvpm_dist.pipeline.run import run_job

        run_job(checked, out, overwrite, last_stage)


for _name, (_last_stage, _help) in _COMMANDS.items():
    _add_command(_name, _last_stage, _help)
