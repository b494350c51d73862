"""Tile scores shown in place: heat maps, galleries, a table and GeoJSON for QuPath.

A score table has one row for each tile: `x`, `y` and `extent` in level-0 pixels, and `dlv1` on.
"""

import io
import json
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from matplotlib.collections import PatchCollection
from matplotlib.figure import Figure
from matplotlib.patches import Circle
from scipy.spatial import KDTree

from dlvpm_dist import storage
from dlvpm_dist.errors import UserError
from dlvpm_dist.slides.images import decode_jpeg
from dlvpm_dist.slides.shards import THUMBNAIL, SlideRecord, read_tiles

POSITION = ["x", "y", "extent"]
_TILES_AT_EACH_END = 8


def score_table(tiles: pa.Table | pd.DataFrame, scores: np.ndarray) -> pd.DataFrame:
    """The tiles' columns, without their images, beside their scores [tiles, DLVs]."""
    if isinstance(tiles, pa.Table):
        tiles = tiles.select([name for name in tiles.column_names if name != "image"]).to_pandas()
    return tiles.assign(**{f"dlv{n}": column for n, column in enumerate(scores.T, start=1)})


def dlv_columns(table: pd.DataFrame) -> list[str]:
    return list(table.filter(regex=r"^dlv\d+$").columns)


def rasterize(table: pd.DataFrame, dlv: str, shape: Sequence[int], scale: float) -> np.ndarray:
    """Scores on pixels of `scale` level-0 pixels each: the mean of the tiles there, or NaN.

    Each edge is rounded from its own level-0 position, so no error builds up across the slide.
    """
    corners = table[["x", "y"]].to_numpy(float)
    edges = np.hstack([corners, corners + table[["extent"]].to_numpy(float)])
    total, count = np.zeros((2, *shape[:2]), np.float32)
    boxes = np.rint(edges / scale).clip(0).astype(int).tolist()
    for (left, top, right, bottom), score in zip(boxes, table[dlv], strict=True):
        total[top:bottom, left:right] += score
        count[top:bottom, left:right] += 1
    return np.divide(total, count, out=np.full_like(total, np.nan), where=count > 0)


def heat_map(table: pd.DataFrame, dlv: str, record: SlideRecord | None = None) -> Figure:
    """One DLV over the slide's thumbnail, or on white for ready features, which have none.

    Colours span the slide's own 2nd to 98th percentiles.
    """
    if table.empty or table[POSITION].isna().any(axis=None):
        raise UserError("A heat map needs tiles with coordinates, which ready tiles do not have.")
    if record and record.thumbnail_scale:
        thumbnail = decode_jpeg(storage.read_bytes(storage.join(record.folder, THUMBNAIL)))
        scale = record.thumbnail_scale
    else:
        reach = table[["y", "x"]].max() + table["extent"].max()
        scale = reach.max() / 1024
        thumbnail = np.full((*(math.ceil(side / scale) for side in reach), 3), 255, np.uint8)
    height, width = thumbnail.shape[:2]
    low, high = np.percentile(table[dlv], [2, 98])
    figure = Figure((8, np.clip(6.3 * height / width + 0.9, 3, 9)), layout="compressed")
    axes = figure.subplots()
    frame = (0, width * scale, height * scale, 0)
    # In grey, the stain's own pink and blue cannot be taken for a score.
    axes.imshow(thumbnail.mean(axis=2), "gray", vmin=0, vmax=255, extent=frame)
    scores = rasterize(table, dlv, thumbnail.shape, scale)
    layer = axes.imshow(
        scores, "coolwarm", vmin=low, vmax=high, alpha=0.7, extent=frame, interpolation="nearest"
    )
    figure.colorbar(layer, label=dlv.upper(), extend="both")
    axes.set(xlabel="x (level-0 pixels)", ylabel="y (level-0 pixels)")
    axes.set_title(f"{record.sample}: {dlv.upper()}" if record else dlv.upper(), parse_math=False)
    return figure


def spot_map(scores: pd.DataFrame, dlv: str, record: SlideRecord, title: str) -> Figure:
    """A section's stain, and beside it one DLV of each view. `scores` has `view`, `x` and `y`."""
    assert record.thumbnail_scale
    thumbnail = decode_jpeg(storage.read_bytes(storage.join(record.folder, THUMBNAIL)))
    frame = (0, *(side * record.thumbnail_scale for side in thumbnail.shape[1::-1]), 0)
    centres = scores[["x", "y"]].drop_duplicates().to_numpy()
    spacing = np.median(KDTree(centres).query(centres, 2)[0][:, 1].clip(max=frame[1]))
    (left, top), (right, bottom) = centres.min(0) - spacing, centres.max(0) + spacing
    views, limit = scores.groupby("view", sort=False), np.percentile(scores[dlv].abs(), 98)
    height = np.clip(3 * (bottom - top) / (right - left), 1.5, 6)
    figure = Figure((3 * len(views) + 4, height + 0.8), layout="compressed")
    stain, *panels = figure.subplots(1, len(views) + 1)
    stain.imshow(thumbnail, extent=frame)
    stain.set_title(title, parse_math=False)
    for axes, (view, rows) in zip(panels, views, strict=True):
        axes.imshow(thumbnail.mean(axis=2), "gray", vmin=0, vmax=255, extent=frame)
        discs = PatchCollection([Circle(xy, 0.46 * spacing) for xy in rows[["x", "y"]].to_numpy()])
        discs.set(array=rows[dlv], cmap="coolwarm", clim=(-limit, limit), linewidth=0)
        axes.add_collection(discs)
        axes.set_title(view, parse_math=False)
    for axes in (stain, *panels):
        axes.set(xlim=(left, right), ylim=(bottom, top), xticks=[], yticks=[])
    figure.colorbar(discs, ax=panels, label=dlv.upper(), extend="both")
    return figure


def extreme_rows(scores: np.ndarray) -> np.ndarray:
    """[2, count]: where the highest and the lowest scores are, most extreme first, none twice."""
    order = np.argsort(scores, kind="stable")
    count = min(_TILES_AT_EACH_END, len(order) // 2)
    return np.array([order[::-1][:count], order[:count]])


def gallery(images: Sequence[bytes], scores: np.ndarray, dlv: str) -> Figure:
    """The highest and the lowest of two or more stored tiles, from one slide or from many."""
    rows = extreme_rows(scores)
    figure = Figure((1.5 * rows.shape[1] + 0.4, 3.5), layout="constrained")
    panels = figure.subplots(*rows.shape, squeeze=False)
    for axes, index in zip(panels.flat, rows.flat, strict=True):
        axes.imshow(decode_jpeg(images[index]))
        axes.set(xticks=[], yticks=[])
        axes.set_title(f"{scores[index]:.2f}", fontsize=10)
    for axes, end in zip(panels[:, 0], ("Highest", "Lowest"), strict=True):
        axes.set_ylabel(f"{end} {dlv.upper()}")
    return figure


def geojson(table: pd.DataFrame, origin: Sequence[int] = (0, 0)) -> dict[str, Any]:
    """Tile objects with their DLVs as measurements. QuPath measures from the slide's `origin`."""
    boxes = (table[POSITION].to_numpy(int) - [*origin, 0]).tolist()
    measurements = table[dlv_columns(table)].astype(float).round(5).to_dict("records")
    features = []
    for (x, y, side), scores in zip(boxes, measurements, strict=True):
        ring = [[x, y], [x + side, y], [x + side, y + side], [x, y + side], [x, y]]
        features.append(
            {
                "type": "Feature",
                "geometry": {"type": "Polygon", "coordinates": [ring]},
                "properties": {"objectType": "tile", "measurements": scores},
            }
        )
    return {"type": "FeatureCollection", "features": features}


def write_heat_maps(table: pd.DataFrame, out: str, record: SlideRecord | None = None) -> None:
    """Write all of this module's outputs for one slide at one magnification.

    `table` may score any of the record's tiles, in any order. Ready features have no record
    and no images, so they get no galleries.
    """
    dlvs = dlv_columns(table)
    storage.write_bytes(
        storage.join(out, "tile_scores.csv"), table[POSITION + dlvs].to_csv(index=False).encode()
    )
    if table[POSITION].notna().all(axis=None):
        shapes = json.dumps(geojson(table, record.origin if record else (0, 0)), allow_nan=False)
        storage.write_bytes(storage.join(out, "tiles.geojson"), shapes.encode())
        for dlv in dlvs:
            save_figure(heat_map(table, dlv, record), storage.join(out, f"{dlv}_map.png"))
    if record and len(table) > 1:
        for dlv in dlvs:
            shown = table.iloc[extreme_rows(table[dlv].to_numpy()).ravel()]
            tiles = read_tiles([record], table["magnification"].iloc[0], shown["tile"].to_numpy())
            figure = gallery(tiles["image"].to_pylist(), shown[dlv].to_numpy(), dlv)
            save_figure(figure, storage.join(out, f"{dlv}_tiles.png"))


def save_figure(figure: Figure, location: str) -> None:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=120)
    storage.write_bytes(location, buffer.getvalue())
