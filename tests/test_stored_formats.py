"""What a released version wrote must open whole. Add a folder for each new format version, and
never rewrite an old one."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

from dlvpm_dist import analyze, load, run


@pytest.fixture(params=["version1"])
def stored(request, tmp_path):
    return shutil.copytree(Path(__file__).parent / "stored" / request.param, tmp_path / "stored")


def test_a_stored_model_gives_its_stored_scores(stored):
    scores = pd.read_parquet(stored / "run/scores.parquet").set_index(["view", "sample"])
    files = {view: stored / f"{view}.tsv" for view in ("rna", "methylation")}
    sites = pd.read_csv(stored / "clinical.tsv", sep="\t", index_col=0)[["site"]]
    for view, ours in load(stored / "run").transform(files, confounds=sites).items():
        assert (ours - scores.loc[view, list(ours)]).abs().max(axis=None, skipna=False) < 1e-4


def test_a_stored_run_counts_as_finished_and_can_be_analysed(stored, capsys):
    run(stored / "job.yaml", stored / "run")
    assert "already trained" in capsys.readouterr().out
    assert analyze.loci(stored / "run", permutations=99)["p_adjusted"].min() <= 0.05
