import numpy as np
import pandas as pd
import pytest
from PIL import Image

from dlvpm_dist.config.slides import Tiling
from dlvpm_dist.errors import UserError
from dlvpm_dist.slides.images import decode_tiles
from dlvpm_dist.slides.shards import read_tiles
from dlvpm_dist.slides.sources import SlideSource, sources_in_folder, sources_in_table
from dlvpm_dist.slides.tiling import tile_slide


def test_table_paths_start_at_the_table(slide_file, tmp_path):
    (tmp_path / "cut").mkdir()
    table = pd.DataFrame({"Sample": "007", "path ": [" slide.tif", "cut"], "MPP": ["0.25", None]})
    assert sources_in_table(table, str(tmp_path / "slides.csv")) == [
        SlideSource("007", str(slide_file), 0.25),
        SlideSource("007", str(tmp_path / "cut"), ready_tiles=True),
    ]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"sample": ["A"], "paths": ["a.svs"]}, "Did you mean 'paths'"),
        ({"sample": ["A"], "path": ["b.svs"]}, "row 2.*does not exist"),
        ({"sample": [None], "path": ["a.svs"]}, "row 2: give both"),
        ({"sample": ["A", "B"], "path": ["a.svs", "./a.svs"]}, "row 3.*twice"),
        ({"sample": ["A"], "path": ["a.svs"], "mpp": ["20"]}, "microns per pixel"),
        ({"sample": ["A"], "path": ["a.svs"], "mpp": ["x20"]}, "microns per pixel"),
    ],
)
def test_table_mistakes(tmp_path, columns, message):
    (tmp_path / "a.svs").touch()
    with pytest.raises(UserError, match=message):
        sources_in_table(pd.DataFrame(columns), str(tmp_path / "slides.csv"))


def test_a_folder_of_ready_tiles(tmp_path):
    folder = tmp_path / "cut"
    (folder / "A/slide1").mkdir(parents=True)
    Image.new("RGB", (224, 224), (200, 90, 150)).save(folder / "A/slide1/0.jpg")
    Image.new("RGBA", (512, 400), (200, 90, 150, 255)).save(folder / "A/slide1/1.PNG")
    Image.new("L", (96, 96), 70).save(folder / "B.tif")
    for junk in ("A/._0.jpg", "A/broken.png", "A/notes.txt", "C.jpg"):
        (folder / junk).write_text("junk")
    a, b, c = (
        tile_slide(source, str(tmp_path / "out"), Tiling())
        for source in sources_in_folder(str(folder))
    )
    assert [(r.sample, r.status) for r in (a, b, c)] == [
        ("A", "done"),
        ("B", "done"),
        ("C", "corrupt"),
    ]
    assert "broken.png" in a.reason
    assert "._0" not in a.reason
    images = read_tiles([a, b, c], 20)["image"].to_pylist()
    assert images[0] == (folder / "A/slide1/0.jpg").read_bytes()
    colours = decode_tiles(images).mean(axis=(1, 2))
    np.testing.assert_allclose(colours, [(200, 90, 150), (200, 90, 150), (70, 70, 70)], atol=2)


def test_whole_slides_are_not_taken_for_tiles(tmp_path, tile):
    Image.new("RGB", (3000, 100)).save(tmp_path / "whole.png")
    with pytest.raises(UserError, match="too large for a tile"):
        tile(tmp_path / "whole.png", ready_tiles=True)
