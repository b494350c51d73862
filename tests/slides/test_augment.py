import numpy as np
import pytest

from dlvpm_dist.slides.augment import augment_pairs, draw_augmentations, turned
from dlvpm_dist.slides.images import decode_tiles, encode_jpeg
from dlvpm_dist.slides.shards import read_tiles


@pytest.fixture
def images(slide_file, tile):
    return read_tiles([tile(slide_file)], 20)["image"].to_pylist()[:12]


def test_views_depend_on_the_seed_and_not_on_the_batch(images):
    seeds = [(0, 5, patient) for patient in range(12)]
    whole = augment_pairs(images, seeds)
    np.testing.assert_array_equal(augment_pairs(images[:4:-2], seeds[:4:-2]), whole[:, :4:-2])
    same_tile = augment_pairs([images[0]] * 12, seeds).reshape(24, -1)
    assert len({view.tobytes() for view in same_tile}) == 24
    assert augment_pairs([], []).shape == (2, 0, 224, 224, 3)


def test_draws_fill_the_papers_ranges():
    affine, brightness, grey = draw_augmentations(range(3000))
    determinant = np.linalg.det(affine[..., :2])
    first, second = affine[..., 0] * np.sign(determinant)[..., None], affine[..., 1]
    for values, low, high in [
        (np.degrees(np.arctan2(first[..., 1], first[..., 0])), -20, 20),
        (affine[..., 2] / 2, -0.2, 0.2),
        ((first * second).sum(-1) / (first * first).sum(-1), -0.2, 0.2),
        (np.sqrt(abs(determinant)), 0.8, 1.2),
        (brightness, 0.7, 1.3),
    ]:
        assert (values.min(), values.max()) == pytest.approx((low, high), rel=0.01)
    assert (grey.mean(), (determinant < 0).mean()) == pytest.approx((0.5, 0.5), abs=0.02)
    assert abs(np.corrcoef(brightness)[0, 1]) < 0.06


def test_new_pixels_are_filled_and_colour_follows_the_draws():
    views = augment_pairs(
        [encode_jpeg(np.full((224, 224, 3), (220, 100, 160), np.uint8))] * 6, range(6)
    )
    _, brightness, grey = draw_augmentations(range(6))
    expected = np.where(grey[..., None], 142.7, (220, 100, 160)) * brightness[..., None]
    assert np.abs(views - expected.clip(0, 255)[:, :, None, None]).max() < 2.5


def test_turning_gives_all_eight_orientations_and_changes_no_pixel(images):
    views, plain = turned([images[0]] * 60, range(60)), decode_tiles(images[:1])[0]
    assert len({view.tobytes() for view in views}) == 8
    np.testing.assert_array_equal(np.sort(views[3], axis=None), np.sort(plain, axis=None))
