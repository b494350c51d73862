"""What a released version wrote must open whole. Add a folder for each new format version, and
never rewrite an old one."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

from dlvpm_dist import UserError, analyze, load, run
from tests.commands import contents


@pytest.fixture(params=["version1", "version2", "version3"])
def stored(request, tmp_path):
    return shutil.copytree(Path(__file__).parent / "stored" / request.param, tmp_path / "stored")


def test_a_stored_model_gives_its_stored_scores(stored):
    scores = pd.read_parquet(stored / "run/scores.parquet").set_index(["view", "sample"])
    files = {view: stored / f"{view}.tsv" for view in ("rna", "methylation")}
    sites = pd.read_csv(stored / "clinical.tsv", sep="\t", index_col=0)
    sites = sites[[name for name in ("site", "age") if name in (stored / "job.yaml").read_text()]]
    for view, ours in load(stored / "run").transform(files, confounds=sites).items():
        assert (ours - scores.loc[view, list(ours)]).abs().max(axis=None, skipna=False) < 1e-4


def test_a_stored_run_can_be_analysed(stored):
    assert analyze.loci(stored / "run", permutations=99, dlvs="all")["p_adjusted"].min() <= 0.05


def test_a_run_of_an_earlier_release_is_neither_reused_nor_replaced_unasked(tmp_path):
    stored = shutil.copytree(Path(__file__).parent / "stored/version1", tmp_path / "stored")
    before = contents(stored)
    with pytest.raises(UserError, match=r"another release.*--overwrite"):
        run(stored / "job.yaml", stored / "run")
    assert contents(stored) == before


def test_a_stored_model_can_be_saved_again(stored):
    files = {"rna": stored / "rna.tsv"}
    load(stored / "run").save(stored / "copy")
    ours, theirs = (load(stored / name).transform(files)["rna"] for name in ("copy", "run"))
    pd.testing.assert_frame_equal(ours, theirs, check_exact=True)


def test_a_stored_run_can_be_compared_with_other_methods(stored):
    table = analyze.compare(stored / "run", methods=["linear", "dgcca"], epochs=2)
    assert table["bits"].notna().all() and "bits" in (stored / "run/report.html").read_text()


def test_a_version_1_cohort_is_prepared_afresh_to_train_a_new_model(tmp_path):
    stored = shutil.copytree(Path(__file__).parent / "stored/version1", tmp_path / "stored")
    run(stored / "job.yaml", stored / "run", overwrite=True)
    assert json.loads((stored / "run/cohort/cohort.json").read_text())["version"] == 3
