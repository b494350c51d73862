"""Spots as samples, from each kind of source, and views that come as one file for each section."""

import json

import anndata
import cv2
import numpy as np
import pandas as pd
import pytest

from dlvpm_dist import UserError
from dlvpm_dist.config.histology import Source
from dlvpm_dist.config.slides import Tiling
from dlvpm_dist.data.pieces import run_in_turn
from dlvpm_dist.readers import read_cohort
from dlvpm_dist.slides.images import decode_tiles
from dlvpm_dist.slides.patients import by_spot, list_slides, tile_cohort
from dlvpm_dist.slides.shards import read_tiles
from tests.commands import command, settings
from tests.histology import TINY, write_tiny_weights

SPOTS = pd.DataFrame(
    [(f"s{i}x{j}", 30 + 200 * i, 150 + 200 * j) for i in range(6) for j in range(5)],
    columns=["sample", "x", "y"],
).assign(shade=np.random.default_rng(0).permutation(30) * 7 + 20)


def section(shades=SPOTS["shade"], scale=1.0):
    """Each spot is a disc of its own shade."""
    pixels = np.full((1100, 1200, 3), 240, np.uint8)
    for x, y, shade in zip(SPOTS["x"], SPOTS["y"], shades, strict=True):
        cv2.circle(pixels, (x, y), 70, (int(shade),) * 3, cv2.FILLED)
    return cv2.resize(pixels, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)


def table(folder):
    cv2.imwrite(str(folder / "he.png"), section())
    SPOTS.assign(path="he.png").to_csv(folder / "spots.csv", index=False)
    return folder / "spots.csv"


def space_ranger(folder, name="tissue_positions.csv"):
    (spatial := folder / "outs/spatial").mkdir(parents=True)
    cv2.imwrite(str(spatial / "tissue_hires_image.png"), section(scale=0.25))
    (spatial / "scalefactors_json.json").write_text(json.dumps({"tissue_hires_scalef": 0.25}))
    rows = SPOTS.assign(on=1, row=0, column=0)[["sample", "on", "row", "column", "y", "x"]]
    rows.loc[99] = ["off the tissue", 0, 0, 0, 5, 5]
    rows.to_csv(spatial / name, index=False, header="list" not in name)
    return folder


def old_space_ranger(folder):
    return space_ranger(folder, "tissue_positions_list.csv")


def spatial_anndata(folder):
    library = {"images": {"hires": section(scale=0.25) / 255}}
    library["scalefactors"] = {"tissue_hires_scalef": 0.25}
    data = anndata.AnnData(np.ones((30, 2)), pd.DataFrame(index=SPOTS["sample"]))
    data.obsm["spatial"], data.uns["spatial"] = SPOTS[["x", "y"]].to_numpy(), {"A1": library}
    data.write_h5ad(folder / "visium.h5ad")
    return folder / "visium.h5ad"


def tiled(location, out):
    sources = list_slides(Source("spots", str(location)))
    records = tile_cohort(sources, str(out), Tiling(magnifications=(20,)), 0, run_in_turn)
    return by_spot(records, sources)


@pytest.mark.parametrize("write", [table, space_ranger, old_space_ranger, spatial_anndata])
def test_each_spot_gets_the_tile_around_its_centre_at_the_right_scale(write, tmp_path):
    records = tiled(write(tmp_path), tmp_path / "tiles")
    assert sorted(record.sample for record in records) == sorted(SPOTS["sample"])
    for record in records:
        (tile,) = decode_tiles(read_tiles([record], 20)["image"].to_pylist())[..., 0].astype(int)
        shade = SPOTS.set_index("sample").loc[record.sample, "shade"]
        assert abs(tile[[50, 112, 174], 112] - shade).max() < 4
        assert abs(tile[[30, 194], 112] - 240).max() < 4


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.assign(x=t["x"] * 10), "outside .*1200 by 1100"),
        (lambda t: t.assign(sample="same"), "listed twice"),
        (lambda t: t.drop(columns="y"), "needs a column named 'y'"),
        (lambda t: t.assign(x="left"), "row 2: x"),
    ],
)
def test_a_faulty_table_is_refused(change, message, tmp_path):
    change(pd.read_csv(file := table(tmp_path))).to_csv(file, index=False)
    with pytest.raises(UserError, match=message):
        tiled(file, tmp_path / "tiles")


def test_genes_that_a_section_does_not_list_are_zero_in_counts_and_else_left_out(tmp_path):
    def joined(factor):
        for name, rare in (("a", "R1"), ("b", "R2")):
            counts = pd.DataFrame({"TP53": [90, 70], "MYC": [5, 9], rare: [1, 0]}, ["s1", "s2"])
            (counts * factor).to_csv(tmp_path / f"{name}.csv")
        return read_cohort({"rna": tmp_path / "*.csv"}).views["rna"].to_frame()

    assert joined(1)["R2"].to_dict() == {"a_s1": 0, "a_s2": 0, "b_s1": 1, "b_s2": 0}
    assert list(joined(0.37)) == ["MYC", "TP53"]


def test_a_job_of_sections_holds_them_out_whole_and_maps_them(tmp_path):
    random = np.random.default_rng(0)
    loadings = random.standard_normal(12)
    for name in "ABCDEF":
        shades = random.integers(20, 220, 30)
        cv2.imwrite(str(tmp_path / f"{name}.png"), section(shades))
        SPOTS.to_csv(tmp_path / f"{name}_spots.csv", index=False)
        rna = np.outer(shades / 50, loadings) + random.standard_normal((30, 12))
        pd.DataFrame(rna, SPOTS["sample"]).add_prefix("g").to_csv(tmp_path / f"{name}_rna.csv")
    (job := tmp_path / "job.yaml").write_text(
        "views: {rna: '*_rna.csv', he: {spots: '*_spots.csv', image: '*.png'}}"
    )
    keys = {"backbone": TINY, "weights": write_tiny_weights(tmp_path / "tiny.safetensors")}
    keys |= {"input_size": 32, "magnifications": [20], "twins": "{steps: 3, hidden: [16]}"}
    changes = [f"views.he.{key}={value}" for key, value in keys.items()]
    out = tmp_path / "run"
    command("run", job, "--out", out, *settings(*changes, "model.n_dlvs=1", "mlflow=false"))
    scores = pd.read_parquet(out / "scores.parquet")
    roles = scores.groupby(scores["sample"].str[0])["split"].agg(set)
    assert sorted(map(sorted, roles)) == [["test"]] + [["train"]] * 5
    assert json.loads((out / "metrics.json").read_text())["test"]["score"] > 0.8
    seen = json.loads((out / "twins/he/x20/twins.json").read_text())["patients"]
    assert set(seen) == set(scores.query("split == 'train'")["sample"])
    assert "(held out): DLV1 in each view" in (out / "report.html").read_text()

    SPOTS.assign(path="A.png").to_csv(tmp_path / "new.csv", index=False)
    command("apply", out, "--view", f"he={tmp_path}/new.csv", "--out", tmp_path / "new")
    again = pd.read_parquet(tmp_path / "new/scores.parquet").set_index("sample")["dlv1"]
    ours = scores.query("view == 'he'").set_index("sample")["dlv1"]
    np.testing.assert_allclose(again, ours[again.index.map("A_{}".format)], atol=1e-3)
