import numpy as np
import openslide
import pytest
import tifffile
from PIL import Image

from dlvpm_dist.errors import UserError
from dlvpm_dist.slides.levels import openslide_levels
from dlvpm_dist.slides.reader import open_slide


def assert_direct_decoding_matches_openslide(path):
    with openslide.OpenSlide(path) as slide, tifffile.TiffFile(path) as tiff:
        pairs = zip(openslide_levels(slide, tiff), openslide_levels(slide, None), strict=True)
        for direct, general in pairs:
            assert type(direct.read) is not type(general.read)
            box = 13, 27, direct.width - 13, direct.height - 27
            np.testing.assert_allclose(direct.read(*box), general.read(*box).astype(int), atol=1)


def test_direct_decoding_matches_openslide(slide_file):
    assert_direct_decoding_matches_openslide(slide_file)


def test_direct_decoding_matches_openslide_on_aperio_rgb(reference_data):
    assert_direct_decoding_matches_openslide(reference_data / "slides_he/CMU-1-Small-Region.svs")


def test_openslide_decides_where_tags_and_streams_disagree(slide_file):
    with tifffile.TiffFile(slide_file, mode="r+") as tiff:
        tiff.pages[0].tags["PhotometricInterpretation"].overwrite(tifffile.PHOTOMETRIC.RGB)
    with openslide.OpenSlide(slide_file) as expected, open_slide(str(slide_file)) as slide:
        region = expected.read_region((0, 0), 0, (99, 99)).convert("RGB")
        np.testing.assert_array_equal(slide.levels[0].read(0, 0, 99, 99), region)


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_printing_resolution_is_not_believed(tmp_path, suffix):
    path = str(tmp_path / f"scan.{suffix}")
    Image.new("RGB", (30, 20)).save(path, dpi=(300, 300))
    with pytest.raises(UserError, match=r"scan.*`mpp`"), open_slide(path):
        pass
    Image.new("RGB", (30, 20)).save(path, dpi=(50_800, 50_800))
    with open_slide(path) as slide:
        assert (slide.mpp, slide.size) == (pytest.approx(0.5), (30, 20))


def test_given_mpp_overrides_the_file(slide_file):
    with open_slide(str(slide_file)) as recorded, open_slide(str(slide_file), 0.25) as given:
        assert (recorded.mpp, given.mpp) == (pytest.approx(0.5), 0.25)


def test_unscanned_area_is_white(tmp_path):
    Image.new("RGBA", (8, 8), (0, 0, 0, 0)).save(tmp_path / "clear.png")
    with open_slide(str(tmp_path / "clear.png"), 0.5) as slide:
        assert slide.levels[0].read(0, 0, 8, 8).min() == 255


def test_a_huge_untiled_image_is_refused(tmp_path):
    Image.new("1", (14_000, 14_000)).save(tmp_path / "huge.tif", compression="group4")
    with pytest.raises(UserError, match="vips tiffsave"), open_slide(str(tmp_path / "huge.tif"), 1):
        pass


@pytest.mark.parametrize(("size", "unit"), [(0.5, "µm"), (500, "nm")])
def test_an_ome_tiff_gives_its_own_resolution(size, unit, tmp_path):
    sizes = {
        f"PhysicalSize{axis}{key}": v for axis in "XY" for key, v in (("", size), ("Unit", unit))
    }
    path = tmp_path / "slide.ome.tif"
    tifffile.imwrite(path, np.zeros((256, 256, 3), np.uint8), tile=(128, 128), metadata=sizes)
    with open_slide(str(path)) as slide:
        assert slide.mpp == 0.5
