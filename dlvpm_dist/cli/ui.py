"""`dlvpm ui`."""

import os
import sys
from typing import Annotated

import typer

from dlvpm_dist.cli.options import RunFolder
from dlvpm_dist.console.messages import say
from dlvpm_dist.errors import UserError

app = typer.Typer()


@app.command()
def ui(folder: RunFolder, port: Annotated[int, typer.Option(help="The port.")] = 5000) -> None:
    """Serve a run's MLflow dashboard, to this machine only."""
    from dlvpm_dist.tracking.names import scores_page
    from dlvpm_dist.tracking.store import embedded_store, follow_move
    from dlvpm_dist.tracking.tracker import OFFLINE

    if not os.path.isfile(os.path.join(folder, "mlflow.db")):
        raise UserError(
            f"{folder} has no mlflow.db. Give the folder of a local run; "
            "a run made with MLFLOW_TRACKING_URI set is on that server instead."
        )
    page = scores_page(f"http://127.0.0.1:{port}", experiment="1")
    follow_move(folder)
    say(f"Open {page}\nCtrl-C stops the dashboard.")
    command = ["-m", "mlflow", "server", "--backend-store-uri", embedded_store(folder)]
    command += f"--host 127.0.0.1 --port {port} --workers 1 --no-serve-artifacts".split()
    environment = {**OFFLINE, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", **os.environ}
    os.execve(sys.executable, [sys.executable, *command], environment)
