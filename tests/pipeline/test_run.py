import json
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from dlvpm_dist import DLVPM
from dlvpm_dist.errors import UserError
from dlvpm_dist.examples.simulation import Simulation
from dlvpm_dist.pipeline.job import load_job
from dlvpm_dist.pipeline.run import run_job
from dlvpm_dist.runs.lock import locked
from tests.processes import environment


@pytest.fixture
def run(tmp_path):
    Simulation(150, 20, missing=0.1).write(str(tmp_path / "cohort"))

    def run(*changes, cohort="cohort", out="run", **options):
        job = load_job(
            str(tmp_path / cohort / "job.yaml"), ["mlflow=false", "train.epochs=2", *changes]
        )
        run_job(job, str(tmp_path / out), **options)
        return {p: p.stat().st_mtime_ns for p in (tmp_path / out).glob("[cm]*/**/*.*")}

    return run


def test_a_run_in_process_writes_its_results_and_imports_neither_ray_nor_mlflow(run, tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "dlvpm_dist", "run", "cohort/job.yaml"]
    command += ["--out", "run", "--set", "mlflow=false"]
    done = subprocess.run(command, cwd=tmp_path, env=environment(), capture_output=True, text=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0 and "torch" in imported and not imported & {"ray", "mlflow"}
    scores = pd.read_parquet(tmp_path / "run/scores.parquet")
    assert list(scores) == ["sample", "view", "split", "dlv1", "dlv2", "dlv3"]
    assert scores.groupby("split")["sample"].nunique().to_dict() == {"test": 30, "train": 120}
    score = json.loads((tmp_path / "run/metrics.json").read_text())["test"]["score"]
    assert (
        f"{score:.3f}" in done.stdout
        and f"{score:.3f}" in (tmp_path / "run/report.html").read_text()
    )


def test_the_reports_linear_baseline_is_the_same_whatever_the_encoder(run, tmp_path):
    run(out="started")
    run("model.encoder=mlp", out="random")
    kept, solved = (
        pd.read_parquet(tmp_path / out / "summary/edges.parquet")["linear"]
        for out in ("started", "random")
    )
    assert [path.parent.name for path in tmp_path.glob("*/linear_start.*")] == ["started"]
    assert kept.tolist() == pytest.approx(solved.tolist(), abs=1e-5)


def test_a_rerun_repeats_nothing_even_after_the_cohort_has_moved(run, tmp_path):
    before = run()
    shutil.move(tmp_path / "cohort", tmp_path / "moved")
    assert before and run("train.checkpoint_seconds=5", cohort="moved") == before


@pytest.mark.parametrize("what", ["job", "data"])
def test_a_finished_run_is_replaced_only_when_asked(run, tmp_path, what):
    before, rna = run(), tmp_path / "cohort/rna.tsv"
    changes = ["train.learning_rate=0.01"] if what == "job" else []
    if what == "data":
        rna.write_text(rna.read_text().replace(".1", ".2", 1))
    with pytest.raises(UserError, match="--overwrite"):
        run(*changes)
    assert all(path.stat().st_mtime_ns == time for path, time in before.items())
    changed = {
        p.parts[-2] for p, time in run(*changes, overwrite=True).items() if time != before[p]
    }
    assert changed == ({"model"} if what == "job" else {"model", "cohort", "shards"})


def test_a_mistake_under_overwrite_leaves_the_finished_run(run, tmp_path):
    before = run()
    with pytest.raises(UserError, match="sight"):
        run("confounds=[sight]", overwrite=True)
    assert run() == before


def test_an_analysis_that_cannot_work_is_refused_before_training(run, tmp_path):
    with pytest.raises(UserError, match=r"analyses.survival.*Did you mean 'time'"):
        run("analyses.survival={time: tim, event: event}")
    assert not (tmp_path / "run/model").exists()


def test_a_users_own_files_are_never_replaced(run):
    with pytest.raises(UserError, match=r"job.yaml was not written by a run"):
        run(out="cohort", overwrite=True)


def test_two_runs_cannot_write_one_folder(run, tmp_path):
    with locked(str(tmp_path / "run")), pytest.raises(UserError, match="Another run"):
        run()


def test_the_paper_preset_filters_a_view_by_what_it_holds_and_not_by_its_name():
    random = np.random.default_rng(0)
    views = {
        "external": pd.DataFrame(random.normal(size=(30, 40))),
        "transcriptome": pd.DataFrame(random.normal(size=(30, 10_000))),
        "small": pd.DataFrame(random.normal(size=(30, 40))).add_prefix("hsa-miR-"),
    }
    model = DLVPM(2, preset="paper", encoder="linear", epochs=1).fit(views)
    assert [len(names) for names in model.feature_names_.values()] == [40, 1000, 20]
