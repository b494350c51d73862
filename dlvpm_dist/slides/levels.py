"""The ways to read pixels from one level of a slide's pyramid."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np
import openslide
import tifffile
from PIL import ImageColor

from dlvpm_dist.slides.images import WHITE, decode_jpeg, flatten

CACHE_BYTES = 48 * 2**20
# Aperio stores RGB in JPEG streams that do not say so. This Adobe segment tells the decoder.
_RGB_MARKER = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00\x00"

Reader = Callable[[int, int, int, int], np.ndarray]


@dataclass(frozen=True)
class Level:
    width: int
    height: int
    downsample: float
    """Level-0 pixels per pixel of this level."""
    read: Reader
    """RGB pixels of (x, y, width, height), which is in this level's pixels and within bounds."""


def array_level(pixels: np.ndarray) -> Level:
    height, width = pixels.shape[:2]
    return Level(width, height, 1, lambda x, y, w, h: pixels[y : y + h, x : x + w])


def openslide_levels(slide: openslide.OpenSlide, tiff: tifffile.TiffFile | None) -> list[Level]:
    """Levels that are plain JPEG-tiled pages of `tiff` are decoded directly, which is faster."""
    pages = {
        page.shape: page for page in reversed(list(tiff.pages if tiff else [])) if _plain(page)
    }
    levels = []
    for index, (width, height) in enumerate(slide.level_dimensions):
        page = pages.get((height, width, 3))
        read: Reader = partial(_read_region, slide, index)
        if page and _agree(direct := _JpegTiles(page).read, read):
            read = direct
        levels.append(Level(width, height, _downsample(slide, index), read))
    return levels


def _downsample(slide: openslide.OpenSlide, index: int) -> float:
    """OpenSlide divides sizes that were rounded, and reports 4.002 for a level reduced 4 times."""
    reported = slide.level_downsamples[index]
    sizes = zip(slide.dimensions, slide.level_dimensions[index], strict=True)
    whole = round(reported)
    return whole if all(abs(full / whole - size) < 1 for full, size in sizes) else reported


def _read_region(
    slide: openslide.OpenSlide, index: int, x: int, y: int, width: int, height: int
) -> np.ndarray:
    reported = slide.level_downsamples[index]
    region = slide.read_region((round(x * reported), round(y * reported)), index, (width, height))
    colour = slide.properties.get(openslide.PROPERTY_NAME_BACKGROUND_COLOR, "ffffff")
    return flatten(region, ImageColor.getrgb(f"#{colour}"))


def _agree(direct: Reader, general: Reader) -> bool:
    """A TIFF's tags and its JPEG streams can name different colour spaces. OpenSlide decides."""
    try:
        return np.allclose(direct(0, 0, 1, 1), general(0, 0, 1, 1).astype(int), atol=4)
    except ValueError:
        return False


def _plain(page: Any) -> bool:
    return bool(
        page.is_tiled
        and page.compression == tifffile.COMPRESSION.JPEG
        and page.photometric in (tifffile.PHOTOMETRIC.RGB, tifffile.PHOTOMETRIC.YCBCR)
        and page.bitspersample == 8
    )


def _decode_tile(page: Any, index: int) -> np.ndarray:
    length = page.databytecounts[index]
    if not length:
        return np.full((page.tilelength, page.tilewidth, 3), WHITE, np.uint8)
    file = page.parent.filehandle
    file.seek(page.dataoffsets[index])
    stream = file.read(length)
    rgb = _RGB_MARKER if page.photometric == tifffile.PHOTOMETRIC.RGB else b""
    return decode_jpeg(stream[:2] + rgb + (page.jpegtables or b"")[2:-2] + stream[2:])


class _JpegTiles:
    """Assembles regions from a TIFF page's stored tiles, and keeps the latest ones decoded."""

    def __init__(self, page: Any) -> None:
        if np.add(page.dataoffsets, page.databytecounts).max() > page.parent.filehandle.size:
            raise ValueError("the file is cut short; its download may have stopped early")
        self.height, self.width = page.tilelength, page.tilewidth
        self.columns = math.ceil(page.imagewidth / self.width)
        capacity = max(4, CACHE_BYTES // (3 * self.width * self.height))
        self.tile = lru_cache(capacity)(partial(_decode_tile, page))

    def read(self, x: int, y: int, width: int, height: int) -> np.ndarray:
        region = np.empty((height, width, 3), np.uint8)
        for top in range(y - y % self.height, y + height, self.height):
            for left in range(x - x % self.width, x + width, self.width):
                tile = self.tile(top // self.height * self.columns + left // self.width)
                part = tile[max(y - top, 0) : y + height - top, max(x - left, 0) : x + width - left]
                row, column = max(top - y, 0), max(left - x, 0)
                region[row : row + part.shape[0], column : column + part.shape[1]] = part
        return region
