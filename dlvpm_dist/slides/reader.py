"""Open a slide, and read it at a resolution given in microns per pixel."""

import os
import re
import shutil
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import numpy as np
import openslide
import tifffile
from PIL import Image
from pyarrow import fs

from dlvpm_dist import storage
from dlvpm_dist.errors import UserError
from dlvpm_dist.slides.images import PLAIN_IMAGE_SUFFIXES, flatten, resize
from dlvpm_dist.slides.levels import Level, array_level, openslide_levels

# Outside this range a file's resolution is a printing default, such as 72 or 300 dots per inch.
PLAUSIBLE_MPP = (0.05, 10.0)
MICRONS_PER_INCH = 25_400
_MICRONS_IN = {"nm": 1e-3, "mm": 1e3, "cm": 1e4, "m": 1e6}


class UnknownResolutionError(UserError):
    pass


class CorruptSlideError(Exception):
    """The file's content cannot be read. Other slides go on."""


@contextmanager
def decoding() -> Iterator[None]:
    """Blame the file for what a decoder raises. A failing disk or network is not its fault."""
    try:
        yield
    except (openslide.OpenSlideError, OSError, SyntaxError, ValueError, IndexError) as error:
        if isinstance(error, UserError) or getattr(error, "errno", None):
            raise
        raise CorruptSlideError(str(error)) from error


@dataclass(frozen=True)
class Grid:
    """Squares that cover a slide from its origin, each read as `size` pixels a side.

    A square is a whole number of pixels of the level that it is read from. Its position is
    therefore exact, however far it lies from the origin.
    """

    level: Level
    span: int
    """A square's side in the level's pixels."""
    size: int

    @property
    def extent(self) -> float:
        """A square's side in level-0 pixels."""
        return self.span * self.level.downsample

    def read(self, column: int, row: int) -> np.ndarray:
        """Past the slide's edge the last pixel repeats, which adds no gradient across it."""
        return self._read_from(column * self.span, row * self.span)

    def read_around(self, x: float, y: float) -> np.ndarray:
        """Read the square whose centre is this point, in level-0 pixels."""
        return self._read_from(*(round(v / self.level.downsample - self.span / 2) for v in (x, y)))

    def _read_from(self, x: int, y: int) -> np.ndarray:
        left, top, span = max(x, 0), max(y, 0), self.span
        right, bottom = min(x + span, self.level.width), min(y + span, self.level.height)
        with decoding():
            pixels = self.level.read(left, top, right - left, bottom - top)
        if pixels.shape[:2] != (span, span):
            padding = (top - y, y + span - bottom), (left - x, x + span - right), (0, 0)
            pixels = np.pad(pixels, padding, mode="edge")
        return resize(pixels, self.size, self.size)


@dataclass(frozen=True)
class Slide:
    levels: list[Level]
    mpp: float
    """Microns per level-0 pixel."""
    origin: tuple[int, int] = (0, 0)
    """Where the scanned area starts, in level-0 pixels. QuPath measures from here."""

    @property
    def size(self) -> tuple[int, int]:
        return self.levels[0].width, self.levels[0].height

    def grid(self, mpp: float, size: int) -> Grid:
        """Read from the smallest level that is fine enough, counting 0.52 microns as 0.5."""
        fine = [level for level in self.levels if self.mpp * level.downsample <= 1.06 * mpp]
        level = fine[-1] if fine else self.levels[0]
        return Grid(level, round(size * mpp / (self.mpp * level.downsample)), size)


@contextmanager
def open_slide(location: str, mpp: float | None = None) -> Iterator[Slide]:
    """`mpp` overrides the file's own. A slide in object storage is copied to a temporary file."""
    with ExitStack() as stack:
        path = _local_path(location, stack)
        with decoding():
            slide = _open(location, path, mpp, stack)
        yield slide


def _open(location: str, path: str, mpp: float | None, stack: ExitStack) -> Slide:
    vendor = openslide.OpenSlide.detect_format(path)
    if vendor is None and path.lower().endswith(PLAIN_IMAGE_SUFFIXES):
        return _open_plain_image(location, path, mpp)
    pyramid = stack.enter_context(openslide.OpenSlide(path))
    plain_tiff = vendor in ("aperio", "generic-tiff")
    tiff = stack.enter_context(tifffile.TiffFile(path)) if plain_tiff else None
    levels = openslide_levels(pyramid, tiff)
    x, y = _pair(pyramid.properties, "bounds")
    recorded = _ome_mpp(pyramid.properties) or _pair(pyramid.properties, "mpp")
    mpp = mpp or _recorded_mpp(location, *recorded)
    return Slide(levels, mpp, (int(x), int(y)))


def _pair(properties: Mapping[str, str], name: str) -> list[float]:
    return [float(properties.get(f"openslide.{name}-{axis}", 0)) for axis in "xy"]


def _ome_mpp(properties: Mapping[str, str]) -> list[float]:
    """Read the microns per pixel in an OME-TIFF's header, which OpenSlide does not."""
    pixels = re.search(r"<(\w+:)?Pixels\s[^>]*", properties.get("tiff.ImageDescription", ""))
    sizes = dict(re.findall(r'PhysicalSize(\w+)="([^"]*)"', pixels[0] if pixels else ""))
    return [
        float(sizes[axis]) * _MICRONS_IN.get(sizes.get(f"{axis}Unit", ""), 1)
        for axis in "XY"
        if {"X", "Y"} <= sizes.keys()
    ]


def _open_plain_image(location: str, path: str, mpp: float | None) -> Slide:
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path) as image:
            dots = [float(count) for count in image.info.get("dpi", (0, 0))]
            recorded = [MICRONS_PER_INCH / count if count > 0 else 0 for count in dots]
            mpp = mpp or _recorded_mpp(location, *recorded)
            return Slide([array_level(flatten(image))], mpp)
    except Image.DecompressionBombError as error:
        raise UserError(
            f"{location} is not tiled, so it must be read whole, and it is over the limit of 178 "
            "million pixels for that. Convert it: vips tiffsave IN OUT.tif --tile --pyramid "
            "--compression jpeg --Q 90"
        ) from error


def _recorded_mpp(location: str, across: float, down: float) -> float:
    if not PLAUSIBLE_MPP[0] <= across <= PLAUSIBLE_MPP[1]:
        problem = "does not record its resolution"
    elif abs(down / across - 1) > 0.03:
        problem = f"records pixels that are not square ({across:g} by {down:g} microns)"
    else:
        return (across + down) / 2
    raise UnknownResolutionError(
        f"{location} {problem}. Give its microns per pixel in an `mpp` column of the slide table: "
        "about 0.5 for a x20 scan, and 0.25 for x40."
    )


def _local_path(location: str, stack: ExitStack) -> str:
    filesystem, path = storage.locate(location)
    with storage.open_file(location) as source:
        if isinstance(filesystem, fs.LocalFileSystem):
            return path
        name = os.path.basename(path)
        if name.lower().endswith((".mrxs", ".vms", ".vmu", ".dcm")):
            raise UserError(
                f"{location} is one of a slide's many files. Copy them to a local disk."
            )
        copy = os.path.join(stack.enter_context(tempfile.TemporaryDirectory()), name)
        with open(copy, "wb") as target:
            shutil.copyfileobj(source, target, 32 * 2**20)
    return copy
