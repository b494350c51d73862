"""What a run tells its user: the same figures everywhere, and nothing that a confound lent."""

import json
import time

import numpy as np
import pandas as pd
import pytest

from dlvpm_dist import analyze, load, run
from dlvpm_dist.console import messages
from dlvpm_dist.examples.simulation import Simulation
from tests.processes import wait_until


def test_copies_are_named_and_bits_stand_beside_the_correlations(tmp_path, capsys):
    job = Simulation(1500, 30, views=2, factors=1, site_effect=0).write(str(tmp_path / "cohort"))
    changes = {"model.n_dlvs": 3, "model.blend": 1, "model.objective": "correlation"}
    run(job, tmp_path / "run", changes | {"train.epochs": 30, "mlflow": False})
    test = json.loads((tmp_path / "run/metrics.json").read_text())["test"]
    dlvs = pd.read_parquet(tmp_path / "run/summary/dlvs.parquet")
    assert dlvs["holds_up"].tolist() == [True, False, False] and dlvs["r"].min() > 0.4
    for text in (capsys.readouterr().out, (tmp_path / "run/report.html").read_text()):
        assert f"share {test['bits']:.2f} (" in text and f"FOSCTTM of {test['foscttm']:.4f}" in text
        assert "DLVs 2 and 3 are mostly functions of earlier DLVs" in text
        assert "the deep model does worse" in text and "patient" not in text
    table = analyze.compare(tmp_path / "run", methods=["linear"]).set_index("method")
    assert table.loc["dlvpm", "bits"] == pytest.approx(test["bits"])
    assert table.loc["linear", "bits_difference_low"] > 0 > table.loc["linear", "difference"]


def test_a_site_with_blank_labels_gives_chance_in_every_headline(tmp_path):
    simulation = Simulation(1500, 30, views=2, factors=1, noise=100, site_effect=150)
    job, clinical = simulation.write(str(tmp_path / "cohort")), simulation.clinical.copy()
    blank = clinical.index[::5]
    clinical.loc[blank, "site"] = np.nan
    clinical.to_csv(tmp_path / "cohort/clinical.tsv", sep="\t", index_label="sample")
    changes = {"cross_validation": {"folds": 2}, "train.epochs": 3, "mlflow": False}
    run(job, tmp_path / "run", changes | {"split.test": 0.5, "compare": ["linear"]})
    scores = pd.read_parquet(tmp_path / "run/scores.parquet")
    assert set(scores.query("split == 'unadjusted'")["sample"]) == set(blank)
    held_out = clinical.index.difference(scores.query("split == 'train'")["sample"])
    views = {name: table.loc[held_out] for name, table in simulation.tables().items()}
    headlines = [
        json.loads((tmp_path / "run/metrics.json").read_text())["test"]["score"],
        json.loads((tmp_path / "run/cross_validation/summary.json").read_text())["score"]["mean"],
        *pd.read_parquet(tmp_path / "run/summary/overall.parquet")["r"],
        *pd.read_parquet(tmp_path / "run/comparison/comparison.parquet")["score"],
        load(tmp_path / "run").score(views, confounds=clinical[["site"]]),
    ]
    assert np.abs(headlines).max() < 0.12


def test_a_long_silence_is_broken_with_what_is_being_done(monkeypatch, capsys):
    monkeypatch.setattr(messages, "_LONGEST_SILENCE", 0.1)
    with messages.heartbeat("Checking"):
        messages.now_doing("Reading")
        wait_until(lambda: "Reading (" in capsys.readouterr().out, 20)
    capsys.readouterr()
    time.sleep(0.4)
    assert not capsys.readouterr().out
