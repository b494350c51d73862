import os
import pickle
import tracemalloc
from pathlib import Path

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image

from dlvpm_dist.config.slides import Tiling
from dlvpm_dist.errors import UserError
from dlvpm_dist.slides import levels, shards
from dlvpm_dist.slides.images import decode_tiles
from dlvpm_dist.slides.pyramid import write_pyramid
from dlvpm_dist.slides.shards import SlideRecord, read_tiles, sample_of
from dlvpm_dist.slides.simulate import simulate_slide
from dlvpm_dist.slides.sources import SlideSource
from dlvpm_dist.slides.tiling import check_slides, finished_record, tile_slide


def blotches(width, height):
    grain = np.random.default_rng(0).integers(0, 256, (height // 16, width // 16), np.uint8)
    return cv2.cvtColor(cv2.resize(grain, (width, height)), cv2.COLOR_GRAY2RGB)


def write_lossless_pyramid(path, pixels):
    """Not JPEG, so OpenSlide does the reading."""
    height, width = (side // 4 for side in pixels.shape[:2])
    small = cv2.resize(pixels[: 4 * height, : 4 * width], (width, height), interpolation=3)
    with tifffile.TiffWriter(path) as tiff:
        tiff.write(pixels, tile=(256, 256))
        tiff.write(small, tile=(256, 256), subfiletype=1)


@pytest.mark.parametrize(
    ("mpp", "kind"), [(0.499, "jpeg"), (0.2527, "jpeg"), (0.46, "lossless"), (0.31, "plain")]
)
def test_coordinates_are_as_exact_in_the_far_corner_as_at_the_origin(tmp_path, tile, mpp, kind):
    pixels, path = blotches(9003, 1803), tmp_path / "long.tif"
    if kind == "jpeg":
        write_pyramid(str(path), pixels, mpp)
    elif kind == "lossless":
        write_lossless_pyramid(path, pixels)
    else:
        tifffile.imwrite(path, pixels)
    record = tile(path, mpp)
    for magnification in (5, 10, 20):
        ends = read_tiles([record], magnification).sort_by([("x", "ascending"), ("y", "ascending")])
        for row in ends.take([0, len(ends) - 1]).to_pylist():
            x, y, extent = row["x"], row["y"], row["extent"]
            assert extent * mpp == pytest.approx(224 * 10 / magnification, rel=0.003)
            truth = cv2.resize(pixels[y : y + extent, x : x + extent], (224, 224), interpolation=3)
            stored = decode_tiles([row["image"]])[0]
            pair = [np.float32(image[..., 1]) for image in (truth, stored)]
            assert np.abs(pair[0] - pair[1]).mean() < 4
            shift = cv2.findTransformECC(*pair, np.eye(2, 3, dtype=np.float32), 0)[1][:, 2]
            assert np.abs(shift).max() * extent / 224 < 0.5  # level-0 pixels
        assert x + 2 * extent > 9003


@pytest.mark.parametrize(("mpp", "noise"), [(0.25, 20), (0.5, 12), (2.0, 5)])
def test_noisy_blank_glass_yields_no_tiles(tmp_path, tile, mpp, noise):
    glass = np.random.default_rng(0).normal(np.linspace(215, 240, 1000), noise, (1000, 1000))
    Image.fromarray(glass.clip(0, 255).astype(np.uint8)).save(tmp_path / "glass.tif")
    record = tile(tmp_path / "glass.tif", mpp, magnifications=[5] if mpp == 2 else [10, 20])
    assert (record.status, record.shards) == ("blank", [])
    assert "tissue" in record.reason
    assert Path(record.folder, "mask.jpg").exists()


def test_a_tile_needs_over_half_its_area_in_tissue(tmp_path, tile):
    pixels = np.full((224, 896, 3), 240, np.uint8)
    pixels[:, :384] = blotches(384, 224)  # all of the first tile, and 71% of the second
    pixels[:, -64:] = blotches(64, 224)  # 29% of the last
    Image.fromarray(pixels).save(tmp_path / "edge.png")
    assert read_tiles([tile(tmp_path / "edge.png", 0.5)], 20)["x"].to_pylist() == [0, 224]


@pytest.mark.parametrize("damage", ["empty", "text", "cut short", "overwritten"])
def test_a_corrupt_slide_is_recorded_and_leaves_no_tiles(slide_file, tile, damage, monkeypatch):
    monkeypatch.setattr(shards, "TILES_PER_SHARD", 2)
    content = bytearray(slide_file.read_bytes())
    with tifffile.TiffFile(slide_file) as tiff:
        late = tiff.pages[0].dataoffsets[18] + 2000
    content[late : late + 3000] = bytes(3000)
    damaged = {"empty": b"", "text": b"<html>", "cut short": content[:90_000]}
    slide_file.write_bytes(damaged.get(damage, content))
    check_slides([SlideSource("P1", str(slide_file))], Tiling())
    record = tile(slide_file)
    assert record.status == "corrupt"
    assert "cannot be read" in record.reason
    assert os.listdir(record.folder) == ["slide.json"]


def test_a_rerun_does_only_what_is_missing_or_stale(slide_file, tile, tmp_path):
    source, out = SlideSource("P1", str(slide_file)), str(tmp_path / "tiles")
    first = tile(slide_file)
    shard = Path(first.folder, next(s.file for s in first.shards if s.magnification == 20))
    written = shard.stat().st_mtime_ns
    assert tile(slide_file) == first == SlideRecord.load(first.folder)
    assert shard.stat().st_mtime_ns == written
    assert not finished_record(source, out, Tiling(min_tissue=0.6))
    assert not finished_record(SlideSource("P1", str(slide_file), 0.4), out, Tiling())
    shard.unlink()
    assert len(read_tiles([tile(slide_file)], 20)) == 25
    simulate_slide(str(slide_file), [0.0], seed=1, size=(672, 448))
    assert tile(slide_file).n_tiles(20) == 6
    assert not list(Path(first.folder).glob("x5*"))


def test_the_cap_is_a_seeded_subset(slide_file, tile):
    def images(**settings):
        return set(read_tiles([tile(slide_file, **settings)], 20)["image"].to_pylist())

    capped = images(max_tiles=6)
    assert len(capped) == 6
    assert capped < images()
    assert capped == images(max_tiles=6) != images(max_tiles=6, seed=1)


def test_rows_and_samples_span_shards_and_slides(slide_file, tile, tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "TILES_PER_SHARD", 20)
    simulate_slide(str(tmp_path / "second.tif"), [1.0], seed=1)
    records = [tile(slide_file), tile(tmp_path / "second.tif")]
    everything, rows = read_tiles(records, 20), [49, 17, 3, 24, 17, 25]
    assert everything["tile"].to_pylist() == 2 * list(range(25))
    assert read_tiles(records, 20, rows) == everything.take(rows)
    sample = sample_tiles(records, 20, 30, seed=0)
    assert len(set(sample["image"].to_pylist())) == 30
    assert sample == sample_tiles(records[::-1], 20, 30, seed=0) != sample_tiles(records, 20, 30, 1)
    assert len(sample_tiles(records, 10, 100, seed=0)) == 8
    assert len(sample_tiles(records, 40, 100, seed=0)) == 0


def test_memory_does_not_grow_with_the_slide(tmp_path, tile, monkeypatch):
    monkeypatch.setattr(levels, "CACHE_BYTES", 2**20)
    monkeypatch.setattr(shards, "TILES_PER_SHARD", 8)
    write_pyramid(str(tmp_path / "big.tif"), blotches(5000, 5000), 0.25)
    tracemalloc.start()
    record = tile(tmp_path / "big.tif")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert record.n_tiles(20) == 121
    assert peak < 5000 * 5000 * 3 / 5


def test_every_unusable_resolution_is_reported_before_any_work(slide_file, tmp_path):
    Image.new("RGB", (8, 8)).save(tmp_path / "bare.png")
    sources = [SlideSource("A", str(slide_file), 1.0), SlideSource("B", str(tmp_path / "bare.png"))]
    with pytest.raises(UserError, match=r"too coarse for x20.*Also check: bare.png"):
        check_slides(sources, Tiling())
    check_slides(sources[:1], Tiling(magnifications=[10, 5]))


def test_work_and_outcome_pickle(slide_file, tmp_path):
    work = tile_slide, SlideSource("../P 1", f"file://{slide_file}"), str(tmp_path), Tiling()
    function, *arguments = pickle.loads(pickle.dumps(work))
    record = pickle.loads(pickle.dumps(function(*arguments)))
    assert Path(record.folder).parent == tmp_path
    assert read_tiles([record], 5)["sample"].to_pylist() == ["../P 1"]


def test_real_skin_slide_gives_tissue_tiles_even_when_faded(reference_data, tile, tmp_path):
    path = reference_data / "slides_he/CMU-1-Small-Region.svs"
    record = tile(path)
    assert (record.status, record.mpp) == ("done", 0.499)
    stained = decode_tiles(read_tiles([record], 20)["image"].to_pylist()).min(axis=3) < 215
    assert stained.mean(axis=(1, 2)).min() > 0.15
    with Image.open(path) as image:
        pixels = np.asarray(image)
    assert stained.sum() > 0.85 * (pixels.min(axis=2) < 215).sum()
    tifffile.imwrite(tmp_path / "faded.tif", 255 - (255 - pixels) // 2)
    assert tile(tmp_path / "faded.tif", 0.499).n_tiles(20) > 0.85 * record.n_tiles(20)


def test_real_slides_without_resolution(reference_data, tile):
    tumour = reference_data / "slides_he/tcga-cr-7395-01a-01-ts1.svs"
    speck = reference_data / "slides_he/kidney-48-5.tif"
    for path in (tumour, speck):
        with pytest.raises(UserError, match="`mpp`"):
            tile(path)
    assert tile(speck, 0.5).status == "blank"
    assert 40 < tile(tumour, 0.5, magnifications=[10]).n_tiles(10) < 55  # of 63 squares


def sample_tiles(records, magnification, count, seed):
    slides, rows = sample_of(records, magnification, count, seed)
    return read_tiles(slides, magnification, rows)
