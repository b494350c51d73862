"""A rerun reuses all that still holds, and nothing else."""

import json
import subprocess
import sys
from unittest.mock import patch

import pandas as pd

from dlvpm_dist import analyze
from tests.commands import command, contents, settings

RUN = ("run", "cohort/quick.yaml", "--out", "run")
SWEEP = "tune={space: {model.n_dlvs: [1, 2]}}"
ENCODER = """
import os, torch

class Encoder(torch.nn.Linear):
    def forward(self, rows):
        self.calls = getattr(self, "calls", 0) + 1
        if self.calls == int(os.environ.get("FAIL_AT", 0)):
            raise KeyboardInterrupt
        return torch.{}(super().forward(rows))

def make(n_features):
    return Encoder(n_features, 8)
"""


def test_another_releases_model_is_not_called_trained(here):
    with patch("dlvpm_dist.runs.folder.__version__", "99.0"):
        assert "another release" in command(*RUN, status=2).text


def test_a_changed_constant_of_the_method_is_another_model(here):
    with patch("dlvpm_dist.constants.WIDTH", 64):
        assert "another release" in command(*RUN, status=2).text


def test_a_changed_default_is_another_model(here):
    program = """
from dlvpm_dist.config.model import Train
Train.model_fields["learning_rate"].default = 0.5
Train.model_rebuild(force=True)
from dlvpm_dist.cli import main
main()"""
    done = subprocess.run([sys.executable, "-c", program, *RUN], capture_output=True, text=True)
    assert done.returncode == 2 and "another release" in done.stderr


def test_overwrite_does_not_resume_the_checkpoint_of_an_edited_encoder(here, monkeypatch):
    monkeypatch.syspath_prepend(here)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    keys = settings("views.rna.encoder=own:make", "train={epochs: 40, checkpoint_seconds: 0}")

    def train(activation, out, *more, **expected):
        (here / "own.py").write_text(ENCODER.format(activation))
        sys.modules.pop("own", None)
        return command("train", "cohort/quick.yaml", "--out", out, *keys, *more, **expected).text

    with patch.dict("os.environ", FAIL_AT="20"):
        train("tanh", "edited", status=130)
    assert "Resuming" not in train("relu", "edited", "--overwrite")
    train("relu", "fresh")
    assert contents(here / "edited/model") == contents(here / "fresh/model")
    assert "--overwrite" in train("tanh", "edited", status=2)


def test_the_use_of_machines_throws_no_trial_away(here):
    command(*RUN[:-1], "tuned", "--set", SWEEP)
    before = contents(here / "tuned/tuning")
    keys = settings(SWEEP, "tune.trials_per_gpu=3", "tune.trials_at_once=2")
    assert "already trained" in command(*RUN[:-1], "tuned", *keys).text
    assert contents(here / "tuned/tuning") == before


def test_what_the_job_no_longer_asks_for_leaves_the_folder_and_the_report(here):
    command(*RUN, *settings("compare=[linear]", "cross_validation.folds=2"))
    command(*RUN, "--set", "compare=[linear]")
    command("survival", "run", "--time", "time", "--event", "event")
    command(*RUN, "--set", "analyses.loci=false")
    page = (here / "run/report.html").read_text()
    for name in ("analyses/loci", "comparison", "cross_validation"):
        assert not (here / "run" / name).exists()
        assert f'id="{name.removeprefix("analyses/").replace("_", "-")}"' not in page
    assert 'id="survival"' in page


def test_a_command_on_one_view_leaves_the_others_results(here):
    def others():
        loci = pd.read_parquet("run/analyses/loci/loci.parquet")
        return loci[loci["view"] != "mirna"].reset_index(drop=True), loci["view"].nunique()

    before = others()
    command("loci", "run", "--views", "mirna", "--permutations", 99, "--confounds", "age")
    pd.testing.assert_frame_equal(others()[0], before[0], check_like=True)
    assert others()[1] == 3
    assert "rna and methylation are earlier ones" in (here / "run/report.html").read_text()


def test_a_further_comparator_joins_the_earlier_ones(here):
    for method in ("linear", "pls_pm_a"):
        assert list(analyze.compare("run", methods=method)["method"]) == ["dlvpm", method]
    assert len(pd.read_parquet("run/comparison/comparison.parquet")) == 3


def test_every_later_stage_sees_the_tuned_number_of_dlvs(here):
    command(*RUN[:-1], "tuned", *settings(SWEEP, "cross_validation.folds=2", "compare=[linear]"))
    command("compare", "tuned", "--methods", "pls_pm_a")
    assert json.loads((here / "tuned/tuning/trials.json").read_text())["best"] == "trial 02"
    for folder in ("", "cross_validation", "comparison/linear", "comparison/pls_pm_a"):
        scores = pd.read_parquet(here / "tuned" / folder / "scores.parquet")
        assert list(scores.filter(like="dlv")) == ["dlv1", "dlv2"]
