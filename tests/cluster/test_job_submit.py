"""The documented commands, on a real Ray head, logging to a real MLflow server."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd
import pytest

from dlvpm_dist.examples.simulation import Simulation
from dlvpm_dist.pipeline.job import load_job
from dlvpm_dist.pipeline.run import run_job
from tests.processes import accepts, dlvpm, free_port, head_environment, running, wait_until

ROOT = Path(__file__).parents[2]
RUN, TUNE = re.findall(
    r"```sh\n(ray job submit.*?)```", (ROOT / "docs/clusters.md").read_text(), re.S
)


@pytest.fixture(scope="module")
def laptop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("laptop")
    job = Path(Simulation(200, 30).write(str(folder / "cohort")))
    job.write_text(job.read_text() + "train: {epochs: 3}\n")
    (folder / "cluster").symlink_to(ROOT / "cluster")
    return folder


@pytest.fixture(scope="module")
def services(laptop):
    """The environment in which `ray job submit` and `dlvpm` reach the head and the server."""
    mlflow_port, ray_port, dashboard_port = free_port(), free_port(), free_port()
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as home:
        variables = head_environment(Path(home)) | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
        server = f"mlflow server --port {mlflow_port} --workers 1 --backend-store-uri sqlite:///{home}/mlflow.db"
        head = (
            f"ray start --head --block --num-cpus 2 --port {ray_port} "
            f"--dashboard-port {dashboard_port} --dashboard-agent-listen-port {free_port()} "
            "--object-store-memory 300000000"
        )
        with (
            running(server.split(), env=variables, cwd=home),
            running(head.split(), env=variables, stdout=subprocess.PIPE, text=True) as ray,
        ):
            assert any("Ray runtime started" in line for line in ray.stdout)
            wait_until(lambda: accepts(mlflow_port))
            yield variables | {
                "RAY_API_SERVER_ADDRESS": f"http://127.0.0.1:{dashboard_port}",
                "RAY_ADDRESS": f"127.0.0.1:{ray_port}",
                "MLFLOW": f"http://127.0.0.1:{mlflow_port}",
            }


def submit(command, laptop, services, out):
    variables = services | {"OUT": str(out)}
    return subprocess.run(
        ["bash", "-c", command],
        cwd=laptop,
        env=variables,
        capture_output=True,
        text=True,
        timeout=600,
    )


def logged_runs(services):
    from mlflow import MlflowClient

    client = MlflowClient(services["MLFLOW"])
    experiment = client.get_experiment_by_name("dlvpm").experiment_id
    return client, {run.info.run_name: run for run in client.search_runs([experiment])}


def test_a_training_job_equals_the_same_job_in_process(laptop, services):
    done = submit(RUN, laptop, services, laptop / "submitted")
    assert done.returncode == 0, done.stdout + done.stderr
    run_job(load_job(str(laptop / "cohort/job.yaml"), ["mlflow=false"]), str(laptop / "here"))
    there, here = (
        pd.read_parquet(laptop / name / "scores.parquet") for name in ("submitted", "here")
    )
    pd.testing.assert_frame_equal(there, here, atol=1e-3)
    client, runs = logged_runs(services)
    run = runs["submitted"]
    assert run.info.status == "FINISHED" and run.data.metrics["test/score"] > 0.3
    assert len(client.get_metric_history(run.info.run_id, "selection/loss")) == 3
    assert {"job.yaml", "model"} <= {item.path for item in client.list_artifacts(run.info.run_id)}


@pytest.mark.slow
def test_a_sweep_is_a_parent_run_with_a_child_for_each_trial_and_the_refit(laptop, services):
    done = submit(TUNE, laptop, services, laptop / "sweep")
    assert done.returncode == 0, done.stdout + done.stderr
    runs = logged_runs(services)[1]
    parent = runs["sweep"]
    children = {
        name: run.data
        for name, run in runs.items()
        if run.data.tags.get("mlflow.parentRunId") == parent.info.run_id
    }
    refit = children.pop("refit of the best trial")
    scores = {name: trial.metrics["validation/bits"] for name, trial in children.items()}
    (best,) = (name for name in children if name.startswith("BEST"))
    assert len(children) == 12 and scores[best] == max(scores.values())
    assert refit.params == children[best].params
    assert not any(key.startswith("test") for trial in children.values() for key in trial.metrics)
    assert parent.data.metrics["test/score"] == refit.metrics["test/score"]


IN_A_NOTEBOOK = """
import ray
from dlvpm_dist import DLVPM
from dlvpm_dist.examples.simulation import Simulation
ray.init()
views = Simulation(120, 20).tables()
there, here = (DLVPM(2, epochs=2, blend=0.5, workers=n).fit(views).transform(views) for n in (2, 0))
assert (there["rna"] - here["rna"]).abs().max(axis=None) < 1e-3
"""


@pytest.mark.slow
def test_the_estimator_trains_on_the_cluster_that_its_caller_joined(services):
    command = [sys.executable, "-c", IN_A_NOTEBOOK]
    done = subprocess.run(command, env=services, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr


def test_results_are_not_written_where_ray_would_delete_them(laptop, services):
    done = submit(RUN, laptop, services, "results")
    assert done.returncode != 0 and "temporary working directory" in done.stdout


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--workers", 3], "3 workers need 3 CPUs, and this cluster can supply 2"),
        (["--set", "train.device=cuda"], "can supply 0"),
    ],
)
def test_what_the_cluster_can_never_supply_is_refused_before_any_work(
    laptop, services, options, message
):
    done = dlvpm(
        "run", laptop / "cohort/job.yaml", "--out", laptop / "never", *options, env=services
    )
    assert done.returncode == 2 and message in done.stderr
    assert not (laptop / "never/cohort").exists()
