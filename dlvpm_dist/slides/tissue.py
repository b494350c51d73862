"""Find tissue by its Sobel gradient, one block at a time, and make a thumbnail on the way."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from dlvpm_dist.slides.images import resize
from dlvpm_dist.slides.reader import Slide

# Averaging down to this resolution removes sensor noise and keeps nuclei.
GRADIENT_MPP = 2.0
# With this scale, dense tumour lies at 30 to 60 and glass below 10, either side of the paper's 15.
SOBEL_SCALE = 0.5
CELL = 8
BLOCK = 256
LARGEST_THUMBNAIL = 2048


@dataclass(frozen=True)
class Tissue:
    mask: np.ndarray
    """True for each 16-micron cell that is tissue."""
    cell_extent: float
    """Level-0 pixels per cell."""
    thumbnail: np.ndarray
    thumbnail_scale: float
    """Level-0 pixels per thumbnail pixel, the same on both axes."""

    def shares(self, extent: float, columns: int, rows: int) -> np.ndarray:
        """The share of tissue [rows, columns] in squares of `extent` level-0 pixels."""
        ys, xs = (
            np.rint(np.arange(count + 1) * extent / self.cell_extent).astype(int)
            for count in (rows, columns)
        )
        sums = cv2.integral(self.mask.view(np.uint8))
        corners = sums.take(ys, axis=0, mode="clip").take(xs, axis=1, mode="clip")
        return np.diff(np.diff(corners, axis=0), axis=1) / np.outer(np.diff(ys), np.diff(xs))

    def picture(self, tiles: np.ndarray, extent: float) -> np.ndarray:
        """The thumbnail with glass greyed out, tissue outlined, and tiles at [n, (x, y)] boxed."""
        ys, xs = (
            ((np.arange(count) + 0.5) * self.thumbnail_scale / self.cell_extent).astype(int)
            for count in self.thumbnail.shape[:2]
        )
        mask = self.mask.take(ys, axis=0, mode="clip").take(xs, axis=1, mode="clip").view(np.uint8)
        picture = cv2.convertScaleAbs(self.thumbnail, alpha=0.75)
        cv2.copyTo(self.thumbnail, mask, picture)
        boxes = np.rint(np.hstack([tiles, tiles + extent]) / self.thumbnail_scale).astype(int)
        for left, top, right, bottom in boxes.tolist():
            cv2.rectangle(picture, (left, top), (right, bottom), (0, 60, 200))
        outlines, _ = cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
        return cv2.drawContours(picture, outlines, -1, (0, 170, 60))


def mean_gradient(pixels: np.ndarray) -> np.ndarray:
    """The 3 x 3 Sobel magnitude of grey levels 0 to 255, averaged over each cell."""
    grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    across, down = cv2.spatialGradient(grey, borderType=cv2.BORDER_REPLICATE)
    magnitude = cv2.magnitude(across.astype(np.float32), down.astype(np.float32))
    return SOBEL_SCALE * resize(magnitude, grey.shape[1] // CELL, grey.shape[0] // CELL)


def find_tissue(slide: Slide, threshold: float) -> Tissue:
    grid = slide.grid(GRADIENT_MPP, BLOCK)
    columns, rows = (math.ceil(size / grid.span) for size in (grid.level.width, grid.level.height))
    cells = BLOCK // CELL
    side = min(BLOCK, max(1, LARGEST_THUMBNAIL // max(columns, rows)))
    side = 2 ** int(math.log2(side))
    mask = np.empty((rows, cells, columns, cells), bool)
    thumbnail = np.empty((rows, side, columns, side, 3), np.uint8)
    for row, column in np.ndindex(rows, columns):
        block = grid.read(column, row)
        mask[row, :, column] = mean_gradient(block) > threshold
        thumbnail[row, :, column] = resize(block, side, side)
    scale = grid.extent / side
    width, height = (math.ceil(size / scale) for size in slide.size)
    cropped = thumbnail.reshape(rows * side, columns * side, 3)[:height, :width].copy()
    return Tissue(mask.reshape(rows * cells, -1), grid.extent / cells, cropped, scale)
