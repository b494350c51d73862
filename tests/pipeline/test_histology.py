"""From slide files through Twins to a path model and its heat maps."""

import json

import numpy as np
import pandas as pd
import pytest

from dlvpm_dist.config.new_cohort import NewCohort, Scoring
from dlvpm_dist.examples.simulation import Simulation
from dlvpm_dist.pipeline.apply import apply
from dlvpm_dist.pipeline.job import load_job
from dlvpm_dist.pipeline.run import run_job
from dlvpm_dist.slides.simulate import Region, simulate_slide
from tests.histology import TINY, write_tiny_weights

COHORT = Simulation(80, 30, views=2, factors=1, site_effect=0, slides=True)
CORNERS = [Region(224, 224, 448, 224), Region(4032, 2912, 448, 224)]


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("slides")
    location = COHORT.write(str(folder))
    simulate_slide(str(folder / "slides/P00.tif"), [0], 0, size=(4704, 3360), planted=CORNERS)
    (folder / "slides/P01.tif").write_bytes(b"not a slide")
    keys = {"backbone": TINY, "weights": write_tiny_weights(folder / "tiny.safetensors")}
    keys |= {"input_size": 64, "twins": "{epochs: 3, batch_size: 32, hidden: [32]}"}
    changes = [f"views.histology.{key}={value}" for key, value in keys.items()]
    return lambda *more: load_job(
        location, [*changes, "mlflow=false", "confounds=[]", "heatmaps=[P00]", *more]
    )


@pytest.fixture(scope="module")
def run(job, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    run_job(job(), str(folder))
    return folder


def histology_scores(folder):
    return (
        pd.read_parquet(folder / "scores.parquet").query("view == 'histology'").set_index("sample")
    )


def test_held_out_histology_recovers_the_factor_and_twins_never_saw_it(run):
    test = histology_scores(run).query("split == 'test'")
    assert abs(test["dlv1"].corr(COHORT.truth["factor1"])) >= 0.7
    seen = json.loads((run / "twins/histology/x20/twins.json").read_text())["patients"]
    assert set(seen) == set(histology_scores(run).index) - set(test.index)
    assert "P01" not in histology_scores(run).index


def test_the_heat_map_lights_exactly_the_planted_regions_near_and_far(run):
    tiles = pd.read_csv(next((run / "heatmaps/histology").glob("*/tile_scores.csv")))
    sign = np.sign(histology_scores(run)["dlv1"].corr(COHORT.truth["factor1"]))
    brightest = tiles.loc[(sign * tiles["dlv1"]).nlargest(4).index, ["x", "y"]]
    planted = {(region.x + step, region.y) for region in CORNERS for step in (0, 224)}
    assert len(tiles) > 300 and set(map(tuple, brightest.to_numpy())) == planted
    assert "data:image/png" in (run / "report.html").read_text()


@pytest.mark.slow
def test_two_workers_give_the_scores_of_one_process(run, job, tmp_path, ray_cluster):
    run_job(job("workers=2"), str(tmp_path))
    pd.testing.assert_frame_equal(histology_scores(tmp_path), histology_scores(run), atol=0.01)


def test_the_saved_model_scores_slides_as_the_run_did(run, job, tmp_path):
    cohort = NewCohort.of([f"histology={job().views['histology'].slides}"], None, [])
    apply(str(run / "model"), cohort, str(tmp_path), Scoring(), workers=0)
    difference = histology_scores(tmp_path)["dlv1"] - histology_scores(run)["dlv1"]
    assert difference.notna().all() and difference.abs().max() < 0.01
