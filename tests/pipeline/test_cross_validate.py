import json

import numpy as np
import pandas as pd
import pytest

from dlvpm_dist import DLVPM, UserError
from dlvpm_dist.examples.simulation import Simulation
from dlvpm_dist.pipeline import cross_validate
from dlvpm_dist.pipeline.job import load_job
from dlvpm_dist.pipeline.run import run_job

SIMULATION = Simulation(samples=150, features=30, factors=2, noise=1, missing=0.1)
KEYS = ["mlflow=false", "workers=0", "train.epochs=1", "cross_validation={folds: 3, repeats: 2}"]
DLVS = ["dlv1", "dlv2"]


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    return SIMULATION.write(str(tmp_path_factory.mktemp("cohort")))


def run(job, out, *keys):
    run_job(load_job(job, [*KEYS, *keys]), str(out))
    summary = json.loads((out / "cross_validation/summary.json").read_text())
    return pd.read_parquet(out / "cross_validation/scores.parquet"), summary


@pytest.fixture(scope="module")
def finished(job, tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    return *run(job, out), out


def test_each_patient_is_tested_once_a_repeat_in_the_main_models_terms(finished):
    scores, _, out = finished
    assert list(scores) == ["sample", "view", "split", "repeat", "fold", *DLVS]
    main = pd.read_parquet(out / "scores.parquet").set_index(["view", "sample"])[DLVS]
    for _, repeat in scores.set_index(["view", "sample"]).groupby("repeat"):
        assert sorted(repeat.index) == sorted(main.index)
        for _, fold in repeat.groupby("fold"):
            assert fold[DLVS].corrwith(main).min() > 0.8


def test_a_fold_is_a_fit_on_its_training_patients_alone(finished, job):
    scores = finished[0].query("repeat == 2 and fold == 1")
    views, sites = SIMULATION.tables(), SIMULATION.clinical[["site"]]
    training = {view: x[~x.index.isin(scores["sample"])] for view, x in views.items()}
    model = DLVPM(2, epochs=1).fit(training, confounds=sites)
    found = scores.query("view == 'rna'").set_index("sample")[DLVS]
    expected = model.transform({"rna": views["rna"].loc[found.index]}, confounds=sites)["rna"]
    np.testing.assert_allclose(np.sort(found.abs(), 1), np.sort(expected.abs(), 1), atol=1e-4)


def test_the_summary_follows_from_the_scores(finished):
    scores, summary, _ = finished
    edge = summary["edges"][0]
    a, b = edge["views"]
    wide = scores.pivot(index=["repeat", "fold", "sample"], columns="view", values="dlv2")
    by_fold = wide.groupby(["repeat", "fold"]).apply(lambda fold: fold[a].corr(fold[b]))
    reach = 4.3027 * by_fold.std() * (1 / 6 + 1 / 2) ** 0.5
    assert edge["mean"][1] == pytest.approx(by_fold.mean(), abs=1e-6)
    assert edge["low"][1] == pytest.approx(by_fold.mean() - reach, abs=1e-4)
    assert (summary["folds"], summary["repeats"]) == (3, 2)
    assert 0.5 < summary["score"]["low"] < summary["score"]["mean"] < summary["score"]["high"]


def test_a_rerun_fits_only_what_is_left(finished, job, tmp_path, monkeypatch, capsys):
    def interrupt(text):
        if "fold 1 of repeat 2" in text:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(cross_validate, "say", interrupt)
        run(job, tmp_path)
    scores, summary = run(job, tmp_path)
    assert capsys.readouterr().out.count("Fitted fold") == 2
    assert scores.equals(finished[0]) and summary == finished[1]
    run(job, tmp_path)
    text = capsys.readouterr().out
    assert "Fitted fold" not in text and f"score: {summary['score']['mean']:.3f}" in text
    assert not (tmp_path / "cross_validation/folds").exists()


@pytest.mark.slow
def test_folds_on_ray_give_the_same_scores(finished, job, tmp_path, ray_cluster):
    run_job(load_job(job, KEYS), str(tmp_path), last_stage="train")
    pd.testing.assert_frame_equal(run(job, tmp_path, "workers=2")[0], finished[0], atol=1e-3)


def test_streamed_folds_reach_the_same_score(finished, job, tmp_path):
    summary = run(job, tmp_path, "cohort.streaming=true")[1]
    assert summary["score"]["mean"] == pytest.approx(finished[1]["score"]["mean"], abs=0.01)


def test_folds_too_small_to_test_are_refused(job, tmp_path):
    with pytest.raises(UserError, match="too small to test 2 DLVs"):
        run(job, tmp_path, "cross_validation.folds=50")
