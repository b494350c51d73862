"""Small slides whose texture depends on known factors, with a planted region to find."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from dlvpm_dist.slides.pyramid import write_pyramid

MPP = 0.5
N_TRAITS = 4
PLANTED_EFFECT = 3.0
GLASS, EOSIN, HAEMATOXYLIN = (243, 242, 244), (232, 160, 198), (78, 48, 132)


class Region(NamedTuple):
    """A rectangle in level-0 pixels."""

    x: int
    y: int
    width: int
    height: int


def simulate_slide(
    location: str,
    factors: Sequence[float] | np.ndarray,
    seed: int | Sequence[int],
    *,
    size: tuple[int, int] = (1120, 1120),
    planted: Sequence[Region] | None = None,
) -> list[Region]:
    """Write a x20 slide of `size` (width, height), and return its planted regions.

    The first four factors, taken as standard normal, set the density of nuclei, their elongation,
    the density of vacuoles and the strength of fibres. These survive the augmentations, which a
    colour or a direction would not. In a planted region the first factor is higher by 3. By
    default there is one, a x20 tile wide, at a seeded place.
    """
    rng = np.random.default_rng(seed)
    width, height = size
    if planted is None:
        x, y = (224 * int(rng.integers(max(1, side // 224 - 1))) for side in size)
        planted = [Region(x, y, 224, 224)]
    traits = np.zeros(N_TRAITS)
    traits[: len(factors)] = factors[:N_TRAITS]
    pixels = _texture(traits, width, height, rng)
    traits[0] += PLANTED_EFFECT
    for region in planted:
        inside = pixels[region.y : region.y + region.height, region.x : region.x + region.width]
        inside[:] = _texture(traits, inside.shape[1], inside.shape[0], rng)
    # A rim of glass, too narrow to cost a tile.
    cv2.rectangle(pixels, (0, 0), (width - 1, height - 1), GLASS, thickness=24)
    write_pyramid(location, pixels, MPP)
    return list(planted)


def _texture(traits: np.ndarray, width: int, height: int, rng: np.random.Generator) -> np.ndarray:
    density, elongation, vacuoles, fibres = traits
    grain = rng.standard_normal((height // 10 + 1, width // 10 + 1), np.float32)
    shade = cv2.resize(grain, (width, height), interpolation=cv2.INTER_CUBIC)
    shade *= 16 * np.exp(0.3 * np.clip(fibres, -2, 3))
    stain = rng.normal(0, 3, 3) + EOSIN
    pixels = cv2.merge([(shade + float(tone)).clip(0, 255).astype(np.uint8) for tone in stain])

    def scatter(per_tile: float, radius: float, stretch: float, colour: tuple[int, ...]) -> None:
        count = round(per_tile * width * height / 224**2)
        spots = rng.uniform((0, 0, 0, 1.7 * radius), (width, height, 180, 2.3 * radius), (count, 4))
        for x, y, angle, diameter in spots.tolist():
            box = (x, y), (diameter * stretch, diameter / stretch), angle
            cv2.ellipse(pixels, box, colour, cv2.FILLED)

    scatter(6 * np.exp(0.5 * vacuoles), 11, 1, GLASS)
    scatter(55 * np.exp(0.35 * density), 6, 1.45 + 0.45 * np.tanh(elongation / 2), HAEMATOXYLIN)
    return cv2.GaussianBlur(pixels, (3, 3), 0)
