import json
import shutil

import pandas as pd
import pytest

from dlvpm_dist.config.tune import Tune
from dlvpm_dist.errors import UserError
from dlvpm_dist.examples.simulation import Simulation
from dlvpm_dist.pipeline import tune as stage
from dlvpm_dist.pipeline.job import load_job
from dlvpm_dist.pipeline.run import run_job
from dlvpm_dist.tuning.ledger import Ledger
from dlvpm_dist.tuning.search import search_of

GRID = "tune={batch_size: [3, 40], learning_rate: [0.01, 1.0e+30, 0.00001]}"
RATES = "tune={learning_rate: [1.0e-7, 1.0e-6, 1.0e-5, 0.0001, 0.003, 0.01], asha: true}"


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    Simulation(200, 30).write(str(folder := tmp_path_factory.mktemp("tune") / "cohort"))
    return folder


@pytest.fixture(scope="module")
def grid(cohort):
    """The results of GRID, whose run is `grid` beside the cohort."""
    return sweep(cohort, cohort.parent / "grid", GRID)


@pytest.fixture(scope="module")
def halved(cohort):
    return sweep(cohort, cohort.parent / "halved", RATES)


def sweep(cohort, out, *changes):
    common = ["mlflow=false", "model.encoder=mlp", "train.epochs=10"]
    run_job(load_job(str(cohort / "job.yaml"), [*common, *changes]), str(out), last_stage="train")
    trials = out / "tuning/trials.json"
    return json.loads(trials.read_text()) if trials.exists() else None


def column(results, key):
    return [trial[key] for trial in results["trials"]]


def test_bad_trials_are_recorded_and_the_best_is_refitted_on_all_training_patients(
    cohort, grid, tmp_path
):
    assert column(grid, "status") == ["failed"] * 3 + ["finished", "failed", "finished"]
    assert "batch of 3" in grid["trials"][0]["error"] and "diverged" in grid["trials"][4]["error"]
    assert grid["best"] == "trial 04"
    sweep(cohort, tmp_path / "plain", "train.batch_size=40", "train.learning_rate=0.01")
    pd.testing.assert_frame_equal(
        *(
            pd.read_parquet(n / "scores.parquet")
            for n in (cohort.parent / "grid", tmp_path / "plain")
        )
    )


def test_trials_are_ranked_by_bits_which_copies_do_not_earn(tmp_path):
    Simulation(1500, 30, views=2, factors=1, site_effect=0).write(str(tmp_path / "cohort"))
    changes = ["model.n_dlvs=3", "model.objective=correlation", "train.epochs=30"]
    results = sweep(
        tmp_path / "cohort", tmp_path / "run", *changes, "tune={encoder: [mlp, linear]}"
    )
    bent, straight = results["trials"]
    assert bent["score"] > straight["score"] + 0.2 and results["best"] == straight["name"]


def test_trials_of_the_default_encoder_deliver_their_own_networks(tmp_path):
    simulation = Simulation(800, 30, views=2, factors=1, noise=1, site_effect=0, nonlinear=True)
    simulation.write(str(tmp_path / "cohort"))
    grid = "tune={learning_rate: [1.0e-8, 0.001]}"
    idle, trained = sweep(tmp_path / "cohort", tmp_path / "run", "model.encoder=default", grid)[
        "trials"
    ]
    assert (idle["blend"], trained["blend"]) == (0, 1) and trained["bits"] > idle["bits"] + 0.3


def test_test_patients_have_no_say_in_a_sweep(cohort, grid, tmp_path):
    scores = pd.read_parquet(cohort.parent / "grid/scores.parquet")
    test = scores.query("split == 'test'")["sample"].unique()
    cohort = shutil.copytree(cohort, tmp_path / "cohort")
    rna = pd.read_csv(cohort / "rna.tsv", sep="\t", index_col=0)
    rna.loc[test] = rna.loc[test] * -50 + 7
    rna.to_csv(cohort / "rna.tsv", sep="\t")
    assert column(sweep(cohort, tmp_path / "b", GRID), "score") == column(grid, "score")


def test_halving_stops_poor_trials_and_keeps_the_winner(cohort, halved, tmp_path):
    full = sweep(cohort, tmp_path / "full", RATES, "tune.asha=false")
    assert halved["best"] == full["best"] and "stopped early" in column(halved, "status")


def test_on_ray_halving_gives_the_same_verdicts_and_tune_sees_the_real_space(
    cohort, halved, tmp_path, ray_cluster
):
    from ray.tune import ExperimentAnalysis, ResultGrid

    there = sweep(cohort, tmp_path / "there", RATES, "workers=1")
    assert (there["best"], column(there, "status")) == (halved["best"], column(halved, "status"))
    grid = ResultGrid(ExperimentAnalysis(str(next((tmp_path / "there/tuning/ray").iterdir()))))
    best = grid.get_best_result("bits", "max")
    (ours,) = (trial for trial in there["trials"] if trial["name"] == there["best"])
    assert best.config == ours["settings"] and best.metrics["bits"] == ours["bits"]


def test_optuna_is_seeded_and_moves_towards_good_settings(cohort, tmp_path):
    space = "tune={search: optuna, trials: 14, learning_rate: {min: 1.0e-9, max: 0.01, log: true}}"
    first, again = (sweep(cohort, tmp_path / name, space, "train.epochs=4") for name in "ab")
    assert column(first, "settings") == column(again, "settings")
    rates = pd.Series([settings["train.learning_rate"] for settings in column(first, "settings")])
    assert rates[7:].median() > 10 * (1e-9 * 0.01) ** 0.5


def test_a_trial_that_its_neighbours_crowd_out_of_a_gpu_runs_again(tmp_path):
    search = search_of(Tune(learning_rate=[0.1, 0.2]), 0)
    ledger = Ledger(str(tmp_path), search, False, lambda *_: None, lambda _: None)
    failure = {"phase": "outcome", "error": "CUDA", "out_of_memory": True, "trial_seconds": 1}
    ledger.make_room(shares_gpus=True)
    ledger.note((trial := ledger.next_trial())[0], failure)
    assert ledger.must_pause and not ledger.ended and ledger.next_trial() is None
    ledger.make_room(shares_gpus=False)
    assert ledger.next_trial() == trial
    ledger.note(trial[0], failure)
    assert ledger.ended[trial[0]]["status"] == "failed"


def test_a_random_search_is_seeded_and_reaches_a_views_own_keys(cohort, tmp_path):
    space = (
        "tune={search: random, trials: 3, views.rna.dropout: {min: 0.1, max: 0.5}, "
        "batch_size: {min: 20, max: 90, log: true}}"
    )
    first, again = (column(sweep(cohort, tmp_path / name, space), "settings") for name in "ab")
    assert first == again and len({s["views.rna.dropout"] for s in first}) == 3
    assert all(
        isinstance(s["train.batch_size"], int) and 20 <= s["train.batch_size"] <= 90 for s in first
    )


def test_an_interrupted_sweep_repeats_no_finished_trial(cohort, grid, tmp_path, monkeypatch):
    started, run_trial = [], stage.run_trial

    def interrupt_the_fifth(sweep, name, *rest):
        started.append(name[-1])
        if len(started) == 5:
            raise KeyboardInterrupt
        run_trial(sweep, name, *rest)

    monkeypatch.setattr(stage, "run_trial", interrupt_the_fifth)
    with pytest.raises(KeyboardInterrupt):
        sweep(cohort, tmp_path / "run", GRID)
    assert column(sweep(cohort, tmp_path / "run", GRID), "score") == column(grid, "score")
    assert "".join(started) == "1234556"


def test_a_sweep_with_no_possible_trial_says_why(cohort, tmp_path):
    with pytest.raises(UserError, match=r"No trial.*batch of 2"):
        sweep(cohort, tmp_path / "run", "tune={batch_size: [2, 3]}")


@pytest.mark.slow
def test_trials_of_two_ray_train_workers_score_as_in_process(cohort, tmp_path, ray_cluster):
    grid = "tune={batch_size: [40], learning_rate: [0.003, 1.0e+30]}"
    here = sweep(cohort, tmp_path / "here", grid)
    there = sweep(cohort, tmp_path / "there", grid, "workers=1", "tune.workers_per_trial=2")
    assert column(there, "status") == ["finished", "failed"]
    assert there["trials"][0]["score"] == pytest.approx(here["trials"][0]["score"], abs=1e-3)
