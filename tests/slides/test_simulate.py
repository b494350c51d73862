import numpy as np
import openslide
import pytest

from dlvpm_dist.slides.images import decode_tiles
from dlvpm_dist.slides.shards import read_tiles
from dlvpm_dist.slides.simulate import simulate_slide


def test_openslide_sees_a_pyramid_with_its_resolution(slide_file):
    with openslide.OpenSlide(slide_file) as slide:
        assert slide.level_dimensions == ((1120, 1120), (280, 280))
        assert float(slide.properties["openslide.mpp-x"]) == pytest.approx(0.5)


def test_the_seed_fixes_the_file(slide_file, tmp_path):
    simulate_slide(str(tmp_path / "again.tif"), [0.0], seed=0)
    assert (tmp_path / "again.tif").read_bytes() == slide_file.read_bytes()


def test_texture_carries_the_factors(tmp_path, tile):
    factors, measured = np.random.default_rng(0).standard_normal((16, 4)), []
    for patient, values in enumerate(factors):
        simulate_slide(str(tmp_path / "s.tif"), values, patient, size=(672, 672))
        tiles = read_tiles([tile(tmp_path / "s.tif", sample=str(patient))], 20)
        pixels = decode_tiles(tiles["image"].to_pylist())
        assert len(pixels) == 9
        measured.append([(pixels[..., 0] < 130).mean(), (pixels[..., 1] > 232).mean()])
    assert np.corrcoef(factors[:, 0], np.array(measured)[:, 0])[0, 1] > 0.9
    assert np.corrcoef(factors[:, 2], np.array(measured)[:, 1])[0, 1] > 0.8
