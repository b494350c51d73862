"""A user's files, and the last finished run, outlive every command and every mistake."""

import os
import random
from unittest.mock import patch

import pandas as pd
import pytest

from dlvpm_dist import load
from tests.commands import command, contents, put, settings

RUN = ("run", "cohort/quick.yaml", "--out", "run")
USERS_FILES = [
    "notes.txt",
    "scratch/input.tsv",
    ".checkpoints/mine.pt",
    ".ray/mine.txt",
    "report/figures/mine.svg",
    "model/README.md",
    "cohort/shards/mine.csv",
    "tuning/mine.json",
    "summary/mine.parquet",
    "analyses/loci/mine.csv",
    "comparison/linear/mine.csv",
    "cross_validation/folds/mine.csv",
]


@pytest.mark.slow
def test_compare_on_workers_keeps_a_scratch_folder(here, ray_cluster):
    mine = put(here / "run", ["scratch/mine.txt"])
    command("compare", "run", "--methods", "dgcca", "--epochs", 1, "--workers", 1)
    assert mine.items() <= contents(here / "run").items()


@pytest.mark.parametrize(
    "arguments", [("report", "run", "--color-by", "age"), (*RUN, "--overwrite")]
)
def test_files_among_a_runs_own_are_kept(here, arguments):
    mine = put(here / "run", USERS_FILES)
    command(*arguments)
    assert mine.items() <= contents(here / "run").items()


def test_a_runs_file_that_was_edited_is_kept_beside_the_new_one(here):
    (here / "run/analyses/loci/loci.csv").write_text("annotated by hand")
    command(*RUN, "--overwrite", "--set", "seed=1")
    (kept,) = here.glob("run/analyses/loci/loci.changed-*.csv")
    assert kept.read_text() == "annotated by hand"


def test_simulate_replaces_its_own_files_but_not_an_edited_job(here):
    command("simulate", "--out", "cohort", "--samples", 40)
    assert len(pd.read_table("cohort/rna.tsv")) == 40 and (here / "cohort/quick.yaml").exists()
    with open("cohort/job.yaml", "a") as job:
        job.write("seed: 3\n")
    before = contents(here / "cohort")
    assert "job.yaml has been edited" in command("simulate", "--out", "cohort", status=2).text
    assert contents(here / "cohort") == before


@pytest.mark.parametrize(
    "mistake",
    [
        "analyses.survival={time: tim, event: event}",
        "report.color_by=subtyp",
        "cross_validation.folds=50",
        "model.n_dlvs=25",
        "train.learning_rate=1e30; model.encoder=mlp",
    ],
)
def test_a_job_that_fails_under_overwrite_leaves_the_run_as_it_was(here, mistake):
    before = contents(here / "run")
    command(*RUN, "--overwrite", *settings("seed=1", *mistake.split("; ")), status=2)
    assert contents(here / "run") == before


def test_an_overwrite_that_stops_before_training_leaves_the_run_as_it_was(here):
    before = contents(here / "run")
    command("prepare", *RUN[1:], "--overwrite", "--set", "seed=1")
    assert contents(here / "run") == before


@pytest.mark.parametrize(
    "name", ["report.html", "analyses/loci/loci.csv", "summary", "metrics.json"]
)
def test_a_name_that_is_taken_is_refused_before_any_work(here, name):
    mine = put(here / "other", [name])
    assert name in command(*RUN[:-1], "other", status=2).text
    assert contents(here / "other") == mine


class Killed(BaseException):
    pass


def interrupted(count, error):
    """From the nth time that a file is put in place, nothing more can be."""
    calls = iter(range(count))

    def counted(move):
        def call(*arguments, **options):
            if next(calls, None) is None:
                raise error
            return move(*arguments, **options)

        return call

    return patch.multiple(os, replace=counted(os.replace), rename=counted(os.rename))


def some_command(draw):
    extras = [
        "cross_validation.folds=2",
        "compare=[linear]",
        "analyses.loci=false",
        "tune={space: {model.n_dlvs: [2, 3]}}",
        "report.color_by=no_such_column",
    ]
    changes = settings(f"seed={draw.randrange(2)}", *draw.sample(extras, draw.randrange(3)))
    job = (draw.choice(["run", "run", "train", "prepare"]), *RUN[1:], *changes)
    others = [
        ("report", "run", "--color-by", "subtype"),
        ("loci", "run", "--views", "mirna", "--permutations", 39),
        ("compare", "run", "--methods", "pls_pm_a", "--resamples", 19),
        ("apply", "run", "--view", "rna=cohort/rna.tsv", "--out", "run", "--overwrite"),
        ("simulate", "--out", "run", "--samples", 20),
    ]
    return draw.choice([(*job, "--overwrite"), (*job, "--overwrite"), job, draw.choice(others)])


def assert_model_gives_stored_scores():
    sites = pd.read_table("cohort/clinical.tsv", index_col=0)[["site"]]
    ours = load("run").transform({"rna": "cohort/rna.tsv"}, confounds=sites)["rna"]
    stored = pd.read_parquet("run/scores.parquet").set_index(["view", "sample"]).loc["rna"]
    assert (ours - stored.filter(like="dlv")).abs().max(axis=None, skipna=False) < 1e-4


@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(s, marks=pytest.mark.slow) for s in range(2, 20))]
)
def test_random_commands_with_random_interruptions_lose_nothing(here, seed):
    draw, mine, outcomes = random.Random(seed), put(here / "run", USERS_FILES), set()
    for _ in range(16):
        model, arguments = contents(here / "run/model"), some_command(draw)
        count = draw.choice([draw.randrange(30), draw.randrange(150), 10**6])
        try:
            with interrupted(count, draw.choice([KeyboardInterrupt, Killed, OSError(28, "Full")])):
                status = command(*arguments, status=None).status
        except Killed:
            status = "killed"
        outcomes.add(status)
        assert_model_gives_stored_scores()
        assert mine.items() <= contents(here / "run").items()
        if "--overwrite" not in arguments or status == 2:
            assert contents(here / "run/model") == model
    assert 0 in outcomes and outcomes & {1, 130, "killed"}
    command(*RUN, "--overwrite")
    assert not [name for name in contents(here / "run") if "partial" in name or "changed" in name]
