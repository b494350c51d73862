import json
import os

import numpy as np
import pandas as pd
from PIL import Image

from dlvpm_dist.slides import heatmaps
from dlvpm_dist.slides.images import decode_tiles
from dlvpm_dist.slides.shards import read_tiles, sample_of
from dlvpm_dist.slides.simulate import Region, simulate_slide


def nuclei_scores(tiles):
    dark = decode_tiles(tiles["image"].to_pylist())[..., 0] < 130
    return heatmaps.score_table(tiles, dark.mean(axis=(1, 2))[:, None])


def test_planted_regions_light_up_in_the_far_corner_as_at_the_origin(tmp_path, tile):
    planted = [Region(224, 0, 224, 224), Region(78 * 224, 448, 224, 224)]
    simulate_slide(str(tmp_path / "long.tif"), [0], 0, size=(79 * 224 + 37, 701), planted=planted)
    record = tile(tmp_path / "long.tif", mpp=0.499, magnifications=[20])
    table = nuclei_scores(read_tiles([record], 20))
    lit = table[table.dlv1 > 1.7 * table.dlv1.median()].sort_values("x")
    assert lit[["x", "y", "extent", "extent"]].to_numpy().tolist() == [list(r) for r in planted]

    layers = heatmaps.heat_map(table, "dlv1", record).axes[0].images
    thumbnail, scores = (layer.get_array() for layer in layers)
    scale = layers[1].get_extent()[1] / scores.shape[1]
    for region, score in zip(planted, lit.dlv1, strict=True):
        rows, columns = np.nonzero(scores.filled(0) == np.float32(score))
        box = scale * np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])
        truth = [region.x, region.y, region.x + 224, region.y + 224]
        np.testing.assert_allclose(box, truth, atol=scale / 2)
        assert thumbnail[rows, columns].mean() < thumbnail.mean() - 12


def test_all_outputs_for_a_sample_of_tiles(slide_file, tile, tmp_path, monkeypatch):
    record = tile(slide_file, sample=r"$\broken$")
    tiles = read_tiles([record], 20, sample_of([record], 20, 9, seed=0)[1])
    table, figures = nuclei_scores(tiles), []
    save = heatmaps.save_figure
    monkeypatch.setattr(heatmaps, "save_figure", lambda f, to: (figures.append(f), save(f, to)))
    heatmaps.write_heat_maps(table, str(tmp_path / "maps"), record)

    images = decode_tiles(tiles["image"].to_pylist())
    panels = [axes.images[0].get_array() for axes in figures[-1].axes]
    np.testing.assert_array_equal(panels[0], images[table.dlv1.argmax()])
    np.testing.assert_array_equal(panels[4], images[table.dlv1.argmin()])
    assert Image.open(tmp_path / "maps/dlv1_map.png").width == 960
    saved = pd.read_csv(tmp_path / "maps/tile_scores.csv")
    np.testing.assert_allclose(saved, table[["x", "y", "extent", "dlv1"]])
    assert len(json.loads((tmp_path / "maps/tiles.geojson").read_text())["features"]) == 9


def test_ready_features_get_a_map_but_no_gallery(tmp_path):
    positions = pd.DataFrame({"x": [0, 256], "y": 0, "extent": 512})
    table = heatmaps.score_table(positions, np.array([[1.0], [3.0]]))
    np.testing.assert_array_equal(
        heatmaps.rasterize(table, "dlv1", (1, 4), 256), [[1, 2, 3, np.nan]]
    )
    heatmaps.write_heat_maps(table, str(tmp_path))
    assert sorted(os.listdir(tmp_path)) == ["dlv1_map.png", "tile_scores.csv", "tiles.geojson"]


def test_geojson_is_measured_from_the_scanned_area():
    table = pd.DataFrame({"x": [1100], "y": [2200], "extent": [10], "dlv1": [np.float32(0.5)]})
    (feature,) = heatmaps.geojson(table, origin=(1000, 2000))["features"]
    ring = [[100, 200], [110, 200], [110, 210], [100, 210], [100, 200]]
    assert feature["geometry"] == {"type": "Polygon", "coordinates": [ring]}
    assert feature["properties"] == {"objectType": "tile", "measurements": {"dlv1": 0.5}}
