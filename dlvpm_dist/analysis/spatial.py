"""Tile DLVs against the transcripts that lie in the same tiles."""

from collections.abc import Iterable, Sequence
from typing import Self

import numpy as np
import pandas as pd
from pydantic import PositiveInt, model_validator
from scipy import sparse

from dlvpm_dist.analysis.base import Analysis, Tables
from dlvpm_dist.analysis.dutilleul import modified_t_test
from dlvpm_dist.analysis.finished_run import FinishedRun
from dlvpm_dist.analysis.scores import only_dlvs
from dlvpm_dist.config.section import Location, Names
from dlvpm_dist.data.feature_names import match_features
from dlvpm_dist.errors import UserError, some, suggestion
from dlvpm_dist.readers import read_cells
from dlvpm_dist.readers.formats.xenium import read_alignment, read_pixel_size, read_transcripts
from dlvpm_dist.report import charts
from dlvpm_dist.report.parts import Figure, Section, Table, shown_dlvs
from dlvpm_dist.report.wording import counted, dlv_title, numbers, p_values

POSITION = ["x", "y", "extent"]
_FDR = 0.05


class Spatial(Analysis):
    transcripts: Location
    """Xenium's output folder, or its transcripts file."""
    alignment: Location
    """The matrix that Xenium Explorer exports for the slide."""
    sample: str | None = None
    """The patient whose slide it is, among the run's heat maps."""
    tile_scores: Location | None = None
    """In place of `sample`: the tile_scores.csv of any heat map."""
    genes: Names = ()
    """The genes to test. Default: the whole panel."""
    min_transcripts: PositiveInt = 20
    """Tiles with fewer transcripts are left out."""

    @model_validator(mode="after")
    def _one_slide(self) -> Self:
        if (self.sample is None) == (self.tile_scores is None):
            raise ValueError("give either sample or tile_scores")
        return self

    def check(self, run: FinishedRun) -> None:
        read_alignment(self.alignment)
        next(read_transcripts(self.transcripts), None)
        if self.tile_scores:
            _read_tile_scores(self.tile_scores)
        elif not run.job.histology:
            raise UserError("The job has no histology view, so give a heat map's `tile_scores`.")

    def reads(self) -> list[str]:
        return [*super().reads(), *([] if self.tile_scores else ["heatmaps"])]

    def tables(self, run: FinishedRun) -> Tables:
        tiles = _read_tile_scores(self.tile_scores or _find_tile_scores(run, self.sample))
        tiles = tiles.filter([*POSITION, *self.chosen_dlvs(run)])
        if tiles.shape[1] == len(POSITION):
            return {"spatial": pd.DataFrame(columns=["dlv", "gene", "r", "p", "fdr"])}
        geometry = read_alignment(self.alignment), read_pixel_size(self.transcripts)
        counts = bin_transcripts(read_transcripts(self.transcripts), tiles, *geometry)
        genes = self.genes or None
        return {"spatial": spatial_association(tiles, counts, genes, self.min_transcripts)}

    @staticmethod
    def section(tables: Tables) -> Section:
        table = tables["spatial"]
        genes, starred = pd.Index(table["gene"]).unique()[:20], table["fdr"] < _FDR
        plot = charts.dlv_heat_map(
            table.assign(starred=starred), genes, shown_dlvs(table["dlv"]), "r"
        )
        best = table.head(30)
        columns = {
            "Gene": best["gene"],
            "DLV": best["dlv"].map(dlv_title),
            "r": numbers(best["r"]),
            "Degrees of freedom": numbers(best["dof"], 0),
            "p": p_values(best["p"]),
            "FDR": p_values(best["fdr"]),
        }
        found = table.loc[starred, "gene"].nunique()
        return Section(
            "Spatial transcripts",
            f"Across {counted(table['tiles'].iloc[0], 'tile')}, {found:,} of "
            f"{counted(table['gene'].nunique(), 'gene')} follow some DLV.",
            "Each cell correlates a gene's share of a tile's transcripts with the tile's DLV. "
            "Dutilleul's test allows for neighbouring tiles being alike, and a star marks a false "
            f"discovery rate under {_FDR}. The result is about this one slide.",
            [
                Figure("The strongest genes", plot),
                Table(columns, "The strongest associations", folded=True),
            ],
        )


def bin_transcripts(
    transcripts: Iterable[pd.DataFrame],
    tiles: pd.DataFrame,
    alignment: np.ndarray,
    pixel_size: float,
) -> pd.DataFrame:
    """Count each tile's transcripts by gene, from tables of `gene`, `x` and `y` in microns.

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
    table = modified_t_test(only_dlvs(tiles), shares, centres, classes, confounds)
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


def _find_tile_scores(run: FinishedRun, sample: str | None) -> str:
    files = [f for f in run.folder.files("heatmaps") if f.endswith("/tile_scores.csv")]
    own = [file for file in files if sample in file.split("/")]
    if len(own) != 1:
        raise UserError(
            f"The run has {len(own)} heat maps of '{sample}'. Draw one, or "
            f"give `tile_scores` instead. It has: {some(own or files) or 'none at all'}."
        )
    return run.location(own[0])


def _read_tile_scores(location: str) -> pd.DataFrame:
    cells = read_cells(location)
    dlvs = list(only_dlvs(cells))
    tiles = cells.reindex(columns=[*POSITION, *dlvs]).apply(pd.to_numeric, errors="coerce")
    if not dlvs or tiles.isna().any(axis=None):
        raise UserError(
            f"{location} needs a number for x, y, extent and dlv1 in every row, as the "
            "tile_scores.csv of a heat map has."
        )
    return tiles
