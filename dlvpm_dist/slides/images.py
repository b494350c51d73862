"""Encoding, decoding and resizing of uint8 RGB arrays."""

from collections.abc import Sequence

import cv2
import numpy as np
import simplejpeg
from PIL import Image

TILE_SIZE = 224
WHITE = (255, 255, 255)
PLAIN_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff")


def encode_jpeg(pixels: np.ndarray, quality: int = 90) -> bytes:
    """Colour keeps full resolution, since a nucleus is a few pixels wide at x5."""
    return simplejpeg.encode_jpeg(np.ascontiguousarray(pixels), quality, colorsubsampling="444")


def decode_jpeg(encoded: bytes) -> np.ndarray:
    """Raises ValueError for damaged data, where most decoders return grey or scrambled pixels."""
    return simplejpeg.decode_jpeg(encoded, strict=True)


def decode_tiles(encoded: Sequence[bytes]) -> np.ndarray:
    """Stored tiles as uint8 [n, 224, 224, 3]."""
    tiles = np.empty((len(encoded), TILE_SIZE, TILE_SIZE, 3), np.uint8)
    for tile, content in zip(tiles, encoded, strict=True):
        simplejpeg.decode_jpeg(content, buffer=tile)
    return tiles


def flatten(image: Image.Image, background: tuple[int, ...] = WHITE) -> np.ndarray:
    """RGB pixels. Transparent areas, which were not scanned, become background, not black."""
    if image.mode.startswith(("I", "F")):
        raise ValueError("it is a greyscale image of more than 8 bits; save it as 8-bit RGB")
    if not image.has_transparency_data:
        return np.asarray(image.convert("RGB"))
    canvas, layer = Image.new("RGB", image.size, background), image.convert("RGBA")
    canvas.paste(layer, mask=layer)
    return np.asarray(canvas)


def resize(pixels: np.ndarray, width: int, height: int) -> np.ndarray:
    """Resize without aliasing. Averaging is fast at whole ratios, so go by the nearest one."""
    ratio = max(1, round(pixels.shape[1] / width))
    if pixels.shape[:2] != (height * ratio, width * ratio):
        pixels = cv2.resize(pixels, (width * ratio, height * ratio))
    while ratio % 2 == 0:
        ratio //= 2
        pixels = cv2.resize(pixels, (width * ratio, height * ratio), interpolation=cv2.INTER_AREA)
    if ratio > 1:
        pixels = cv2.resize(pixels, (width, height), interpolation=cv2.INTER_AREA)
    return pixels
