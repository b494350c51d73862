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
    assert "REGISTRY" in launcher["initialization_commands"][0]


def test_the_image_names_its_users_home_and_has_the_tested_python_and_a_compiler():
    lines = (CLUSTER / "Dockerfile").read_text().splitlines()
    assert f"FROM python:{(CLUSTER.parent / '.python-version').read_text().strip()}-slim" in lines
    assert "ENV HOME=/home/ray" in lines and any("install" in x and " gcc " in x for x in lines)


def test_the_rayjob_has_the_tested_ray_and_authentication():
    cluster = read("rayjob.yaml")["spec"]["rayClusterSpec"]
    assert cluster["rayVersion"].split(".")[:2] == version("ray").split(".")[:2]
    assert "MLFLOW_TRACKING_URI" in read("rayjob.yaml")["spec"]["runtimeEnvYAML"]
    assert cluster["authOptions"] == {"mode": "token"}
    assert cluster["headGroupSpec"]["serviceType"] == "ClusterIP"


def test_the_slurm_script_parses():
    subprocess.run(["bash", "-n", CLUSTER / "slurm.sbatch"], check=True)
