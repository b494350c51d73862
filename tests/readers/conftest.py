import numpy as np
import pandas as pd
import pytest

from dlvpm_dist.config.inputs import MatrixInput
from dlvpm_dist.readers import read_cohort


@pytest.fixture
def frame():
    """Eight samples by five genes, exact in float32."""
    values = np.random.default_rng(0).integers(-20_000, 20_000, (8, 5)) / 4
    samples = pd.Index([f"P{number:02}" for number in range(8)], name="patient")
    return pd.DataFrame(values, samples, ["ESR1", "TP53", "HLA-A", "CD8A", "KRT5"], "float32")


@pytest.fixture
def write(tmp_path):
    def write(content, name="view.txt"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return str(path)

    return write


@pytest.fixture
def read_matrix():
    def read_matrix(path, known=None, **keys):
        views = {"view": MatrixInput(path=str(path), **keys)}
        return read_cohort(views, known_features=known and {"view": known}).views["view"]

    return read_matrix


@pytest.fixture
def read(read_matrix):
    return lambda *args, **keys: read_matrix(*args, **keys).to_frame()


@pytest.fixture
def assert_same():
    def assert_same(found, expected):
        pd.testing.assert_frame_equal(
            found, expected, check_exact=True, check_like=True, check_names=False
        )

    return assert_same
