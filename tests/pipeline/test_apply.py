import json
import shutil
import sys

import numpy as np
import pandas as pd
import pytest
from torch import nn

from dlvpm_dist import load
from dlvpm_dist.cli import main
from dlvpm_dist.examples.simulation import Simulation
from dlvpm_dist.pipeline.job import load_job
from dlvpm_dist.pipeline.run import run_job

QUICK = ["mlflow=false", "workers=0", "train.epochs=2"]


def network(n_features):
    return nn.Linear(n_features, 6)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("apply")
    job = Simulation(samples=150, features=30, missing=0.1).write(str(folder / "data"))
    run_job(load_job(job, QUICK), str(folder / "run"), last_stage="train")
    return folder


@pytest.fixture
def apply(folder, tmp_path, monkeypatch, capsys):
    """Runs the command in the cohort's folder, and gives its status and all that it printed."""
    monkeypatch.chdir(folder / "data")

    def run(arguments, out=tmp_path / "out", model=folder / "run", workers=0):
        fixed = [str(model), "--out", str(out), "--workers", str(workers)]
        monkeypatch.setattr(sys, "argv", ["dlvpm", "apply", *fixed, *arguments.split()])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, "".join(capsys.readouterr())

    return run


def scores_in(folder):
    return pd.read_parquet(folder / "scores.parquet").set_index(["view", "sample"])


def assert_scores_of_run(out, run):
    found = scores_in(out)
    expected = scores_in(run).loc[list(found.index.unique("view"))].assign(split="test")
    pd.testing.assert_frame_equal(found, expected, atol=1e-4)


def test_the_training_files_get_the_runs_scores(apply, folder, tmp_path):
    status, text = apply("--view mirna=mirna.tsv --view rna=rna.tsv --clinical clinical.tsv")
    assert status == 0 and "30 of the model's 30" in text and "rna - mirna" in text
    assert "Warning" not in text
    assert_scores_of_run(tmp_path / "out", folder / "run")
    clinical = pd.read_parquet(tmp_path / "out/clinical.parquet")
    assert list(clinical) == ["sample", "site", "age", "subtype", "time", "event"]
    assert len(clinical) == 150 and (clinical.dtypes == "object").all()
    manifest = json.loads((tmp_path / "out/apply.json").read_text())
    assert (manifest["version"], manifest["confounds"]) == (1, ["site"])
    assert manifest["views"]["rna"]["transferred"] is False

    sites = clinical.set_index("sample")
    in_python = load(folder / "run").transform({"rna": "rna.tsv"}, confounds=sites)["rna"]
    np.testing.assert_allclose(in_python, scores_in(tmp_path / "out").loc["rna"].iloc[:, 1:])


def test_ray_data_gives_the_same_scores_and_keeps_an_input_in_a_scratch_folder(
    apply, folder, tmp_path, ray_cluster
):
    (scratch := tmp_path / "out/scratch").mkdir(parents=True)
    shutil.copy("rna.tsv", scratch)
    assert apply(f"--view rna={scratch}/rna.tsv --clinical clinical.tsv", workers=2)[0] == 0
    assert (scratch / "rna.tsv").exists()
    assert_scores_of_run(tmp_path / "out", folder / "run")


def test_another_platform_is_transferred_and_says_so(apply, folder, tmp_path):
    rna = pd.read_csv("rna.tsv", sep="\t", index_col=0)
    with pd.ExcelWriter(tmp_path / "new.xlsx") as book:
        for sheet, table in {"old": rna, "new": rna * 50 + 1000}.items():
            table.iloc[:, 3:].T.to_excel(book, sheet_name=sheet)
    view = f"--view rna={tmp_path}/new.xlsx --set rna.sheet=new"
    status, text = apply(f"{view} --no-transfer")
    assert status == 2 and "scale differs" in text
    assert not (tmp_path / "out/scores.parquet").exists()
    status, text = apply(view)
    assert status == 0 and "Warning: view 'rna'" in text and "27 of the model's 30" in text
    found, trained = (scores_in(f).loc["rna", "dlv1"] for f in (tmp_path / "out", folder / "run"))
    assert found.corr(trained) > 0.95


def test_nothing_is_replaced_unasked(apply, folder, tmp_path):
    out = tmp_path / "out"
    apply("--view rna=rna.tsv --clinical clinical.tsv")
    assert "add --overwrite" in apply("--view mirna=mirna.tsv")[1]
    assert apply("--view mirna=clinical.tsv --overwrite")[0] == 2
    own_input = f"--view rna=rna.tsv --clinical {out}/clinical.parquet --overwrite"
    assert "would be replaced" in apply(own_input)[1]
    assert list(scores_in(out).index.unique("view")) == ["rna"]
    assert apply("--view mirna=mirna.tsv --overwrite")[0] == 0
    assert list(scores_in(out).index.unique("view")) == ["mirna"]
    assert not (out / "clinical.parquet").exists()

    (tmp_path / "scores.parquet").write_text("mine")
    for taken in (tmp_path, folder / "run", folder / "run/model"):
        assert apply("--view rna=rna.tsv --overwrite", out=taken)[0] == 2
    assert (tmp_path / "scores.parquet").read_text() == "mine"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--view rna.tsv", "NAME=VALUE"),
        ("--view RNA=rna.tsv", "Did you mean 'rna'"),
        ("--view rna=rna.tsv --view rna=mirna.tsv", "twice"),
        ("--view rna=absent.tsv", "absent.tsv"),
        ("--view rna=mirna.tsv", "0 of the model's 30"),
        ("--view rna=rna.tsv --set rna.sheeet=1", "Did you mean 'sheet'"),
        ("--view rna=rna.tsv --set sheet=1", "begin with a view"),
        ("--view rna=rna.tsv --set rna.ignore_columns=rna0*,rna1*", "10 of the model's 30"),
        ("--view rna=rna.tsv --encoder rna=a:b", "no encoder of yours"),
    ],
)
def test_mistakes_exit_with_status_2(apply, arguments, message):
    status, text = apply(f"{arguments} --min-coverage 0.9")
    assert status == 2 and message in text


def test_an_own_encoder_must_be_named_again(apply, folder, tmp_path):
    factory, run = f"{__name__}:network", tmp_path / "run"
    job = load_job("job.yaml", [*QUICK, f"views.rna.encoder={factory}"])
    run_job(job, str(run), last_stage="train")
    arguments = "--view rna=rna.tsv --clinical clinical.tsv"
    assert "--encoder rna=" in apply(arguments, model=run)[1]
    assert apply(f"{arguments} --encoder rna={factory}", model=run)[0] == 0
    assert_scores_of_run(tmp_path / "out", run)
