import h5py
import numpy as np
import pytest

from dlvpm_dist.errors import UserError
from dlvpm_dist.slides.features import read_features

# Two contours, each with its own grid, as CLAM lays them.
COORDS = np.array([[0, 0], [512, 0], [0, 512], [1024, 0], [5003, 77], [5003, 589]])
FEATURES = np.arange(18, dtype=np.float16).reshape(6, 3)


def write(tmp_path, attributes=(), **datasets):
    with h5py.File(tmp_path / "slide.h5", "w") as file:
        file.update(datasets)
        file["coords"].attrs.update(attributes)
    return str(tmp_path / "slide.h5")


def test_clam_file_gives_its_tile_size_by_spacing(tmp_path):
    read = read_features(write(tmp_path, features=FEATURES, coords=COORDS))
    np.testing.assert_array_equal(read.features, FEATURES.astype(np.float32), strict=True)
    assert read.extent == 512


def test_trident_file_states_its_tile_size(tmp_path):
    path = write(tmp_path, {"patch_size_level0": 1024}, features=FEATURES[None], coords=COORDS)
    read = read_features(path)
    assert (read.extent, len(read.features)) == (1024, len(COORDS))
    np.testing.assert_array_equal(read.coords, COORDS)


@pytest.mark.parametrize(
    ("datasets", "message"),
    [
        ({}, "no 'features' dataset"),
        ({"features": FEATURES[:4]}, "features for 4 tiles"),
        ({"features": FEATURES[0]}, "not slide features"),
        ({"features": np.where(FEATURES == 7, np.inf, 0)}, "tile 2 are not finite"),
    ],
)
def test_mistakes(tmp_path, datasets, message):
    with pytest.raises(UserError, match=message):
        read_features(write(tmp_path, coords=COORDS, **datasets))


def test_a_file_that_is_not_hdf5(tmp_path):
    (tmp_path / "slide.h5").write_text("not HDF5")
    with pytest.raises(UserError, match="cannot be read as HDF5"):
        read_features(str(tmp_path / "slide.h5"))
