import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def reference_data():
    """The folder of real public cohorts and published values."""
    folder = os.environ.get("DLVPM_REFERENCE_DATA")
    if not folder:
        pytest.skip("DLVPM_REFERENCE_DATA is not set")
    return Path(folder).resolve()
