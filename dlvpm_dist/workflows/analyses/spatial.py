"""Spatial: one slide's tile DLVs against the Xenium transcripts that lie in its tiles."""

import pandas as pd

from dlvpm_dist import storage
from dlvpm_dist.analysis.spatial import POSITION, bin_transcripts, spatial_association
from dlvpm_dist.config.analyses import Spatial
from dlvpm_dist.errors import UserError, some
from dlvpm_dist.readers import read_cells
from dlvpm_dist.readers.xenium import read_alignment, read_pixel_size, read_transcripts
from dlvpm_dist.report import charts
from dlvpm_dist.report.parts import MOST_DLVS_SHOWN, Figure, Section, Table
from dlvpm_dist.report.wording import counted, dlv_title, numbers, p_values
from dlvpm_dist.workflows.analyses import Tables
from dlvpm_dist.workflows.finished_run import FinishedRun

ALSO_READS = ("heatmaps",)
_FDR = 0.05


def check(run: FinishedRun, settings: Spatial) -> None:
    read_alignment(settings.alignment)
    next(read_transcripts(settings.transcripts), None)
    if settings.tile_scores:
        _read_tile_scores(settings.tile_scores)
    elif not run.job.histology:
        raise UserError("The job has no histology view, so give a heat map's `tile_scores`.")


def analyze(run: FinishedRun, settings: Spatial) -> Tables:
    tiles = _read_tile_scores(settings.tile_scores or _find_tile_scores(run, settings.sample))
    geometry = read_alignment(settings.alignment), read_pixel_size(settings.transcripts)
    counts = bin_transcripts(read_transcripts(settings.transcripts), tiles, *geometry)
    genes = settings.genes or None
    return {"spatial": spatial_association(tiles, counts, genes, settings.min_transcripts)}


def show(tables: Tables) -> Section:
    table = tables["spatial"]
    dlvs = sorted(table["dlv"].unique(), key=lambda dlv: (len(dlv), dlv))[:MOST_DLVS_SHOWN]
    r, fdr = (
        table.pivot(index="gene", columns="dlv", values=values)
        .reindex(index=table["gene"].unique()[:20], columns=dlvs)
        .rename(columns=dlv_title)
        for values in ("r", "fdr")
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
    found = table.loc[table["fdr"] < _FDR, "gene"].nunique()
    return Section(
        "Spatial transcripts",
        f"Across {counted(table['tiles'].iloc[0], 'tile')}, {found:,} of "
        f"{counted(table['gene'].nunique(), 'gene')} follow some DLV.",
        "Each cell correlates a gene's share of a tile's transcripts with the tile's DLV. "
        "Dutilleul's test allows for neighbouring tiles being alike, and a star marks a false "
        f"discovery rate under {_FDR}. The result is about this one slide.",
        [
            Figure("The strongest genes", charts.heat_map(r, fdr < _FDR)),
            Table(columns, "The strongest associations", folded=True),
        ],
    )


def _find_tile_scores(run: FinishedRun, sample: str | None) -> str:
    files = [f for f in storage.list_files(run.location("heatmaps")) if "tile_scores.csv" in f]
    own = [file for file in files if sample in file.split("/")]
    if len(own) != 1:
        raise UserError(
            f"{run.location('heatmaps')} has {len(own)} heat maps of '{sample}'. Draw one, or "
            f"give `tile_scores` instead. It has: {some(own or files) or 'none at all'}."
        )
    return run.location("heatmaps", own[0])


def _read_tile_scores(location: str) -> pd.DataFrame:
    cells = read_cells(location)
    dlvs = list(cells.filter(regex=r"^dlv\d+$"))
    tiles = cells.reindex(columns=[*POSITION, *dlvs]).apply(pd.to_numeric, errors="coerce")
    if not dlvs or tiles.isna().any(axis=None):
        raise UserError(
            f"{location} needs a number for x, y, extent and dlv1 in every row, as the "
            "tile_scores.csv of a heat map has."
        )
    return tiles
