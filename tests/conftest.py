import os
import shutil
from pathlib import Path

import pytest
import yaml

from dlvpm_dist.tracking.tracker import OFFLINE
from tests.commands import command

os.environ.update(OFFLINE)
# Ray's workers would otherwise yield to the tests that run beside them.
os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112
for name in ("RAY_ADDRESS", "MLFLOW_TRACKING_URI"):
    os.environ.pop(name, None)


@pytest.fixture(scope="session")
def reference_data():
    """The folder of real public cohorts and published values."""
    folder = os.environ.get("DLVPM_REFERENCE_DATA")
    if not folder:
        pytest.skip("DLVPM_REFERENCE_DATA is not set")
    if not Path(folder, "ref_cox").is_dir():
        pytest.skip("DLVPM_REFERENCE_DATA holds less than the tests' whole collection")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def ray_cluster():
    """One embedded Ray, which every job with workers then joins."""
    from dlvpm_dist.runtime.cluster import ray_cluster

    with ray_cluster() as cluster:
        yield cluster


@pytest.fixture(scope="session")
def _small_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("small")
    command("simulate", "--out", folder / "cohort", "--samples", 150, "--features", 20)
    job = yaml.safe_load((folder / "cohort/job.yaml").read_text())
    job |= {"mlflow": False, "train": {"epochs": 2}, "analyses": {"loci": {"permutations": 19}}}
    (folder / "cohort/quick.yaml").write_text(yaml.safe_dump(job, sort_keys=False))
    command("run", folder / "cohort/quick.yaml", "--out", folder / "run")
    return folder


@pytest.fixture
def here(_small_run, tmp_path, monkeypatch):
    """The working folder, with `cohort/quick.yaml` and its finished `run`."""
    monkeypatch.chdir(shutil.copytree(_small_run, tmp_path, dirs_exist_ok=True))
    return tmp_path
