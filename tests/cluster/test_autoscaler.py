"""Ray's own autoscaler on its fake provider, with the node types of our AWS launcher file."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd
import psutil
import pytest
import torch
import yaml

from dlvpm_dist.examples.simulation import Simulation
from dlvpm_dist.pipeline.job import load_job
from dlvpm_dist.pipeline.run import run_job
from tests.processes import dlvpm, free_port, head_environment, running, wait_until

pytestmark = pytest.mark.slow
LAUNCHER = yaml.safe_load((Path(__file__).parents[2] / "cluster/aws.yaml").read_text())
HEAD_ID = "f" * 51 + "00000"
# Ray's wheel lacks the file of the fake provider's defaults.
DEFAULTS_OF_AWS = """
import sys
if any("monitor.py" in argument for argument in sys.orig_argv):
    from ray.autoscaler._private.providers import _DEFAULT_CONFIGS as defaults
    defaults["fake_multinode"] = defaults["aws"]
"""


def scaling_config(port, most_nodes):
    """Each node has one CPU, so that every worker needs its own."""
    kinds = {
        name: {
            "min_workers": kind.get("min_workers", 0),
            "max_workers": min(most_nodes, kind.get("max_workers", 0)),
            "resources": {key: min(1, amount) for key, amount in kind["resources"].items()}
            | {"object_store_memory": 200_000_000},
            "node_config": {},
        }
        for name, kind in LAUNCHER["available_node_types"].items()
    }
    kinds["ray.head.default"] = kinds.pop(LAUNCHER["head_node_type"])
    provider = {"type": "fake_multinode", "gcs_address": f"127.0.0.1:{port}"}
    provider |= dict.fromkeys(
        ["use_node_id_as_ip", "disable_node_updaters", "disable_launch_config_check"], True
    )
    return {
        "cluster_name": "fake",
        "max_workers": most_nodes,
        "idle_timeout_minutes": LAUNCHER["idle_timeout_minutes"],
        "provider": provider,
        "available_node_types": kinds,
        "head_node_type": "ray.head.default",
    }


@pytest.fixture
def cluster():
    """A head with no workers, and the environment in which a job joins it."""
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as home:
        port, config = free_port(), Path(home, "scaling.yaml")
        config.write_text(yaml.safe_dump(scaling_config(port, most_nodes=2)))
        variables = head_environment(Path(home))
        fake = {"RAY_FAKE_CLUSTER": "1", "RAY_enable_autoscaler_v2": "1"}
        Path(home, "sitecustomize.py").write_text(DEFAULTS_OF_AWS)
        fake["PYTHONPATH"] = os.pathsep.join([home, *variables.get("PYTHONPATH", "").split()])
        fake |= {"RAY_CLOUD_INSTANCE_ID": HEAD_ID, "RAY_OVERRIDE_NODE_ID_FOR_TESTING": HEAD_ID}
        command = (
            f"ray start --head --block --num-cpus 0 --port {port} --include-dashboard false "
            f"--object-store-memory 200000000 --autoscaling-config {config}"
        )
        options = {"env": variables | fake, "stdout": subprocess.PIPE, "text": True}
        with running(command.split(), **options) as head:
            assert any("Ray runtime started" in line for line in head.stdout)
            yield head, variables | {"RAY_ADDRESS": f"127.0.0.1:{port}"}


@pytest.fixture
def job(tmp_path):
    location = Path(Simulation(200, 30, missing=0.2).write(str(tmp_path / "cohort")))
    keys = yaml.safe_load(location.read_text())
    keys["model"] |= {"blend": 0.5, "encoder_options": {"width": 128}}
    keys |= {"mlflow": False, "train": {"batch_size": 64, "epochs": 60, "checkpoint_seconds": 0}}
    location.write_text(yaml.safe_dump(keys))
    return location


def worker_nodes(head):
    raylets = [p for p in head.children(recursive=True) if p.name() == "raylet"]
    return [p for p in raylets if p.status() != psutil.STATUS_ZOMBIE and p.ppid() != head.pid]


def test_a_job_brings_up_gpu_nodes_and_is_refused_more_than_there_can_be(cluster, job, tmp_path):
    head, variables = cluster
    arguments = "train", job, "--out", tmp_path / "run", "--workers"
    refused = dlvpm(*arguments, 3, env=variables)
    assert refused.returncode == 2 and "3 workers need 3 GPUs" in refused.stderr
    done = dlvpm(*arguments, 2, env=variables)
    assert "The cluster has GPUs on 2 node(s)" in done.stdout and len(worker_nodes(head)) == 2
    if not torch.cuda.is_available():  # The nodes only claim to have GPUs.
        assert done.returncode == 2 and "GPU node: torch finds no CUDA device" in done.stderr


def test_a_cpu_job_scales_from_zero_and_survives_the_loss_of_a_node(cluster, job, tmp_path):
    head, variables = cluster
    command = [sys.executable, "-m", "dlvpm_dist", "train", job, "--out", tmp_path / "run"]
    command += ["--workers", 2, "--set", "train.device=cpu"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with running(command, env=variables, **pipes) as driver:
        wait_until(lambda: driver.poll() or any(tmp_path.glob("run/.*/**/*checkpoint")), 400)
        lost = worker_nodes(head)[-1]
        for process in [*lost.children(recursive=True), lost]:
            process.kill()
        said = driver.communicate(timeout=600)[0]
    assert driver.returncode == 0, said
    for news in ("Waiting for 2 CPU", "Training on 2 worker(s)", "Ray restarts the workers"):
        assert news in said, said
    run_job(load_job(str(job)), str(tmp_path / "here"), last_stage="train")
    there, here = (pd.read_parquet(tmp_path / name / "scores.parquet") for name in ("run", "here"))
    pd.testing.assert_frame_equal(there, here, atol=1e-3)
