"""Write a pyramidal, JPEG-tiled TIFF that OpenSlide and QuPath open."""

import io
from collections.abc import Sequence

import numpy as np
import simplejpeg
import tifffile

from dlvpm_dist import storage
from dlvpm_dist.slides.images import resize

STORED_TILE = 256
MICRONS_PER_CENTIMETRE = 10_000


def write_pyramid(
    location: str, pixels: np.ndarray, mpp: float, downsamples: Sequence[int] = (1, 4)
) -> None:
    """`pixels` is level 0, as uint8 RGB."""
    buffer = io.BytesIO()
    with tifffile.TiffWriter(buffer) as tiff:
        for downsample in downsamples:
            height, width = (side // downsample for side in pixels.shape[:2])
            level = resize(pixels[: height * downsample, : width * downsample], width, height)
            tiff.write(
                (
                    _encode(level[y : y + STORED_TILE, x : x + STORED_TILE])
                    for y in range(0, height, STORED_TILE)
                    for x in range(0, width, STORED_TILE)
                ),
                shape=level.shape,
                dtype=np.uint8,
                tile=(STORED_TILE, STORED_TILE),
                photometric="rgb",
                compression="zlib",
                resolution=(MICRONS_PER_CENTIMETRE / (mpp * downsample),) * 2,
                resolutionunit="centimeter",
                subfiletype=int(downsample > 1),
                metadata=None,
            )
    # tifffile labels tiles as JPEG only if imagecodecs is installed, even ones that come encoded.
    buffer.seek(0)
    with tifffile.TiffFile(buffer) as written:
        for page in written.pages:
            page.aspage().tags["Compression"].overwrite(tifffile.COMPRESSION.JPEG)
            page.aspage().tags["PhotometricInterpretation"].overwrite(tifffile.PHOTOMETRIC.YCBCR)
    storage.write_bytes(location, buffer.getvalue())


def _encode(tile: np.ndarray) -> bytes:
    padding = (0, STORED_TILE - tile.shape[0]), (0, STORED_TILE - tile.shape[1]), (0, 0)
    return simplejpeg.encode_jpeg(np.pad(tile, padding, "edge"), 85, colorsubsampling="420")
