import os
from pathlib import Path

import pytest

from dlvpm_dist.tracking.tracker import OFFLINE

os.environ.update(OFFLINE)
for name in ("RAY_ADDRESS", "MLFLOW_TRACKING_URI"):
    os.environ.pop(name, None)


@pytest.fixture(scope="session")
def reference_data():
    """The folder of real public cohorts and published values."""
    folder = os.environ.get("DLVPM_REFERENCE_DATA")
    if not folder:
        pytest.skip("DLVPM_REFERENCE_DATA is not set")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def ray_cluster():
    """One embedded Ray, which every job with workers then joins."""
    from dlvpm_dist.runtime.cluster import ray_cluster

    with ray_cluster(workers=2) as cluster:
        yield cluster
