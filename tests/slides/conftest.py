import pytest

from dlvpm_dist.config.slides import Tiling
from dlvpm_dist.slides.simulate import simulate_slide
from dlvpm_dist.slides.sources import SlideSource
from dlvpm_dist.slides.tiling import tile_slide


@pytest.fixture
def slide_file(tmp_path):
    """A simulated slide with 25 tiles at x20, 4 at x10 and 1 at x5."""
    simulate_slide(str(tmp_path / "slide.tif"), [0.0], seed=0)
    return tmp_path / "slide.tif"


@pytest.fixture
def tile(tmp_path):
    def run(path, mpp=None, seed=0, sample="P1", ready_tiles=False, **settings):
        source = SlideSource(sample, str(path), mpp, ready_tiles)
        return tile_slide(source, str(tmp_path / "tiles"), Tiling(**settings), seed)

    return run
