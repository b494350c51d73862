"""The paired augmentations of DLVPM-Twins (Ing et al. 2025), and the mild one of joint training.

Every tile has its own seed, so its two views are the same in any batch and on any worker.
"""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from dlvpm_dist.slides.images import TILE_SIZE, decode_jpeg, decode_tiles

ROTATION_DEGREES = 20
SHIFT = SHEAR = ZOOM = 0.2
BRIGHTNESS = 0.3

Seeds = Sequence[int | Sequence[int]]
"""For each tile a non-negative integer, or several, such as (seed, step, patient)."""


class Augmentations(NamedTuple):
    """Each field's first axes are [2 views, tiles]."""

    affine: np.ndarray
    """[..., 2, 3]: from output to source position, where a tile spans -1 to 1."""
    brightness: np.ndarray
    grey: np.ndarray


def draw_augmentations(seeds: Seeds) -> Augmentations:
    draws = np.array([np.random.default_rng(seed).uniform(-1, 1, (8, 2)) for seed in seeds])
    turn, right, down, shear, zoom, flip, light, grey = draws.reshape(-1, 8, 2).transpose(1, 2, 0)
    angle = np.radians(ROTATION_DEGREES * turn)
    cos, sin = (1 + ZOOM * zoom) * np.array([np.cos(angle), np.sin(angle)])
    mirror, shear = np.where(flip > 0, -1, 1), SHEAR * shear
    # rotation @ shear @ zoom @ mirror, and then the shift
    affine = [
        [mirror * cos, shear * cos - sin, 2 * SHIFT * right],
        [mirror * sin, shear * sin + cos, 2 * SHIFT * down],
    ]
    return Augmentations(np.transpose(affine, (2, 3, 0, 1)), 1 + BRIGHTNESS * light, grey > 0)


def augment_pairs(encoded: Sequence[bytes], seeds: Seeds) -> np.ndarray:
    """Decode stored tiles and distort each twice: uint8 [2 views, tiles, 224, 224, 3]."""
    if len(encoded) != len(seeds):
        raise ValueError(f"There are {len(encoded)} tiles but {len(seeds)} seeds.")
    affine, brightness, grey = draw_augmentations(seeds)
    in_pixels = affine.copy()
    centre = (TILE_SIZE - 1) / 2
    in_pixels[..., 2] = affine[..., 2] * TILE_SIZE / 2 + centre * (1 - affine[..., :2].sum(-1))
    views = np.empty((2, len(encoded), TILE_SIZE, TILE_SIZE, 3), np.uint8)
    for index, content in enumerate(encoded):
        tile = decode_jpeg(content)
        for view in ((0, index), (1, index)):
            # A grey view warps one channel in place of three.
            pixels = cv2.warpAffine(
                cv2.cvtColor(tile, cv2.COLOR_RGB2GRAY) if grey[view] else tile,
                in_pixels[view],
                (TILE_SIZE, TILE_SIZE),
                flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
                borderMode=cv2.BORDER_REFLECT,
            )
            pixels = cv2.convertScaleAbs(pixels, alpha=float(brightness[view]))
            views[view] = cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB) if grey[view] else pixels
    return views


def turned(encoded: Sequence[bytes], seeds: Seeds) -> np.ndarray:
    """Decode stored tiles, and turn or mirror each, which changes nothing that a tissue shows."""
    tiles = decode_tiles(encoded)
    for tile, seed in zip(tiles, seeds, strict=True):
        mirrors, quarters = divmod(int(np.random.default_rng(seed).integers(8)), 4)
        tile[:] = np.rot90(tile[::-1] if mirrors else tile, quarters).copy()
    return tiles
