"""Tile DLVs against the transcripts that lie in the same tiles."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
from scipy import sparse

from dlvpm_dist.analysis.dutilleul import modified_t_test
from dlvpm_dist.data.feature_names import match_features
from dlvpm_dist.errors import UserError, suggestion

POSITION = ["x", "y", "extent"]


def bin_transcripts(
    transcripts: Iterable[pd.DataFrame],
    tiles: pd.DataFrame,
    alignment: np.ndarray,
    pixel_size: float,
) -> pd.DataFrame:
    """Counts as tiles by genes, from batches with `gene` and with `x`, `y` in microns.

    `tiles` gives each square's corner `x`, `y` and side `extent` in the slide's level-0 pixels.
    `alignment` is the 3 x 3 matrix that Xenium Explorer exports, from those pixels to Xenium's
    own, which are `pixel_size` microns wide.
    """
    if tiles.empty:
        raise UserError("There are no tiles to count transcripts in.")
    to_slide = np.linalg.inv(alignment)[:2] / [pixel_size, pixel_size, 1]
    finder = _TileFinder(tiles)
    genes: dict[str, int] = {}
    counts = sparse.csr_array((len(tiles), 0), dtype=np.int32)
    for batch in transcripts:
        codes, names = pd.factorize(batch["gene"])
        columns = np.array([genes.setdefault(name, len(genes)) for name in names], int)
        positions = to_slide[:, :2] @ batch[["x", "y"]].to_numpy(float).T + to_slide[:, 2:]
        found, tile = finder.find(positions)
        counts.resize((len(tiles), len(genes)))
        ones = np.ones(len(found), np.int32)
        counts += sparse.csr_array((ones, (tile, columns[codes[found]])), counts.shape)
    if not counts.nnz:
        raise UserError(
            "No transcript falls in any tile. Check that the alignment matrix was made for this "
            "slide, and that it maps the slide's full-resolution pixels to Xenium's."
        )
    order = np.argsort(list(genes))
    return pd.DataFrame(counts[:, order].toarray(), tiles.index, sorted(genes))


def spatial_association(
    tiles: pd.DataFrame,
    counts: pd.DataFrame,
    genes: Sequence[str] | None = None,
    min_transcripts: int = 20,
    classes: int | None = None,
    confounds: pd.DataFrame | None = None,
) -> pd.DataFrame:
    """Test each gene's share of a tile's transcripts against each `dlv` column of one slide.

    Tiles with fewer than `min_transcripts`, such as those outside the scanned region, are left out.
    """
    totals = counts.sum(axis=1)
    kept = totals.index[totals >= max(min_transcripts, 1)]
    if genes is not None:
        found = match_features(genes, list(counts.columns))
        if (found < 0).any():
            absent = genes[int(found.argmin())]
            raise UserError(f"No transcript is of '{absent}'. {suggestion(absent, counts.columns)}")
        counts = counts.iloc[:, found]
    shares = counts.loc[kept].astype(np.float32).div(totals[kept].astype(np.float32), axis=0)
    tiles = tiles.loc[kept]
    centres = tiles[["x", "y"]].to_numpy(float) + tiles[["extent"]].to_numpy(float) / 2
    table = modified_t_test(tiles.filter(regex=r"^dlv\d+$"), shares, centres, classes, confounds)
    table = table.rename(columns={"x": "dlv", "y": "gene", "points": "tiles"})
    return table.sort_values("p", kind="stable", ignore_index=True)


class _TileFinder:
    """Looks points up through a grid. Tiles may lie off the grid, and may overlap."""

    def __init__(self, tiles: pd.DataFrame) -> None:
        x, y, extent = tiles[POSITION].to_numpy(float).T
        self.low = np.stack([x, y])
        self.high = self.low + extent
        self.origin, self.pitch = self.low.min(axis=1, keepdims=True), extent.max()
        first, last = self._cell(self.low), self._cell(self.high - 1e-6)
        self.shape = last.max(axis=1) + 1
        corners = [self._flat(np.stack([a[0], b[1]])) for a in (first, last) for b in (first, last)]
        pairs = np.stack([np.concatenate(corners), np.tile(np.arange(len(x)), 4)])
        cell, tile = np.unique(pairs, axis=1)
        depth = np.arange(len(cell)) - np.searchsorted(cell, cell)
        self.candidates = np.full((depth.max() + 1, self.shape.prod()), -1)
        self.candidates[depth, cell] = tile

    def _cell(self, points: np.ndarray) -> np.ndarray:
        return np.floor((points - self.origin) / self.pitch).astype(np.int64)

    def _flat(self, cell: np.ndarray) -> np.ndarray:
        return np.ravel_multi_index((cell[0], cell[1]), self.shape, mode="clip")

    def find(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For points [2, n], the (point, tile) pairs in which the tile holds the point."""
        cell = self._flat(self._cell(points))
        found, tiles = [], []
        for layer in self.candidates:
            tile = layer[cell]
            within = (points >= self.low[:, tile]) & (points < self.high[:, tile])
            found.append(np.flatnonzero((tile >= 0) & within[0] & within[1]))
            tiles.append(tile[found[-1]])
        return np.concatenate(found), np.concatenate(tiles)
