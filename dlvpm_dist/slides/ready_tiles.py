"""Tiles that were cut elsewhere."""

import io
from collections.abc import Iterator

import numpy as np
from PIL import Image

from dlvpm_dist import storage
from dlvpm_dist.config.slides import Tiling
from dlvpm_dist.errors import UserError
from dlvpm_dist.slides.images import TILE_SIZE, decode_jpeg, encode_jpeg, flatten, resize
from dlvpm_dist.slides.reader import CorruptSlideError, decoding
from dlvpm_dist.slides.shards import Tile, choose
from dlvpm_dist.slides.sources import SlideSource, image_files

LARGEST_SIDE = 2048


def tile_files(source: SlideSource) -> list[str]:
    if not storage.is_folder(source.path):
        return [source.path]
    return [storage.join(source.path, name) for name in image_files(source.path)]


def read_ready_tiles(
    source: SlideSource, settings: Tiling, seed: int, unreadable: list[str]
) -> Iterator[Tile]:
    """Tiles have no scale, so they count as the highest magnification in the settings.

    A file that cannot be read is left out, and added to `unreadable`.
    """
    files = tile_files(source)
    for index in choose(len(files), settings.max_tiles, seed, source.sample, source.file_name):
        content = storage.read_bytes(files[index])
        try:
            with decoding():
                image = _as_tile(content, files[index], settings.jpeg_quality)
        except CorruptSlideError:
            unreadable.append(files[index])
        else:
            yield Tile(settings.magnifications[-1], None, None, None, image)


def _as_tile(content: bytes, location: str, quality: int) -> bytes:
    """A 224-pixel JPEG is kept as it is. Any other image gives its central square, resized."""
    too_large = UserError(
        f"{location} is over {LARGEST_SIDE} pixels a side, which is too large for a tile. "
        "List whole slides in a table with the columns sample and path."
    )
    try:
        image = Image.open(io.BytesIO(content))
    except Image.DecompressionBombError as error:
        raise too_large from error
    if max(image.size) > LARGEST_SIDE:
        raise too_large
    if (image.format, image.mode, image.size) == ("JPEG", "RGB", (TILE_SIZE, TILE_SIZE)):
        decode_jpeg(content)  # Find damage now, and not in the middle of training.
        return content
    side = min(image.size)
    left, top = (np.array(image.size) - side) // 2
    square = flatten(image)[top : top + side, left : left + side]
    return encode_jpeg(resize(square, TILE_SIZE, TILE_SIZE), quality)
