import json
import subprocess
from importlib.metadata import distribution, version
from pathlib import Path

import jsonschema
import pytest
import yaml

CLUSTER = Path(__file__).parents[2] / "cluster"


def read(name):
    return yaml.safe_load((CLUSTER / name).read_text())


@pytest.mark.parametrize("name", ["aws.yaml", "gcp.yaml"])
def test_a_launcher_file_fits_rays_schema_and_is_closed_to_the_world(name):
    schema = distribution("ray").locate_file("ray/autoscaler/ray-schema.json")
    launcher = read(name)
    jsonschema.validate(launcher, json.loads(Path(schema).read_text()))
    assert launcher["auth_mode"] == "token"
    assert "--dashboard-host=127.0.0.1" in launcher["head_start_ray_commands"][-1]
    assert launcher["available_node_types"]["gpu_spot"]["resources"]["GPU"] == 1


def test_the_rayjob_has_the_tested_ray_and_authentication():
    cluster = read("rayjob.yaml")["spec"]["rayClusterSpec"]
    assert cluster["rayVersion"].split(".")[:2] == version("ray").split(".")[:2]
    assert cluster["authOptions"] == {"mode": "token"}
    assert cluster["headGroupSpec"]["serviceType"] == "ClusterIP"


def test_the_slurm_script_parses():
    subprocess.run(["bash", "-n", CLUSTER / "slurm.sbatch"], check=True)
