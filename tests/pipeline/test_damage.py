"""Stored files are checked when they are read, and a rerun rebuilds those that fail."""

import shutil

import pandas as pd
import pytest

from dlvpm_dist import UserError, load
from tests.commands import command, contents

RUN = ("run", "cohort/quick.yaml", "--out", "run")


def zero_half(path):
    content = path.read_bytes()
    path.write_bytes(content[: len(content) // 2].ljust(len(content), b"\0"))


@pytest.mark.parametrize("file", ["weights.safetensors", "preprocessing.safetensors"])
def test_a_damaged_model_scores_no_one(here, file):
    load("run").save("saved")
    for folder in ("run/model", "saved"):
        zero_half(here / folder / file)
        done = command("apply", folder, "--view", "rna=cohort/rna.tsv", "--out", "new", status=2)
        assert file in done.text
    with pytest.raises(UserError, match=file):
        load("run")


@pytest.mark.parametrize(
    "name", ["model", "cohort/shards", "scores.parquet", "analyses/loci", "summary", "report.html"]
)
def test_a_rerun_rebuilds_what_is_missing(here, name):
    before, scores, path = (
        contents(here / "run"),
        pd.read_parquet("run/scores.parquet"),
        here / "run" / name,
    )
    shutil.rmtree(path) if path.is_dir() else path.unlink()
    assert ("already trained" in command(*RUN).text) == (name not in ("model", "scores.parquet"))
    assert contents(here / "run").keys() == before.keys()
    pd.testing.assert_frame_equal(pd.read_parquet("run/scores.parquet"), scores)


def test_a_rerun_rebuilds_what_is_damaged(here):
    whole = (weights := here / "run/model/weights.safetensors").read_bytes()
    zero_half(weights)
    command(*RUN)
    assert weights.read_bytes() == whole


def test_no_analysis_reads_a_damaged_cohort(here):
    zero_half(here / "run/cohort/preprocessing.safetensors")
    assert "preprocessing.safetensors" in command("attributions", "run", status=2).text
