"""Joint training finds what the frozen backbone misses, and validation decides whether it stays."""

import json
import shutil
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import timm
import torch
import yaml
from safetensors.torch import load_file, save_file

from dlvpm_dist.errors import UserError
from dlvpm_dist.pipeline.job import load_job
from dlvpm_dist.pipeline.run import run_job
from dlvpm_dist.slides.simulate import simulate_slide
from tests.histology import TINY, write_tiny_weights
from tests.processes import environment
from tests.runtime.test_faults import KILLED_WHILE_WRITING


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """RNA follows the elongation of nuclei. Their density and the other textures vary freely."""
    folder, random = tmp_path_factory.mktemp("joint"), np.random.default_rng(0)
    traits, ids = random.standard_normal((200, 4)), [f"P{i:03}" for i in range(200)]
    for number, name in enumerate(ids):
        simulate_slide(f"{folder}/{name}.tif", traits[number], number, size=(448, 448), planted=[])
    slides = pd.DataFrame({"sample": ids, "path": [f"{name}.tif" for name in ids]})
    slides.to_csv(folder / "slides.csv", index=False)
    for name, trait in [("rna", traits[:, 1]), ("density", traits[:, 0])]:
        values = np.outer(trait, random.standard_normal(20)) + random.standard_normal((200, 20))
        pd.DataFrame(values, ids).add_prefix("g").to_csv(folder / f"{name}.csv")
    histology = {"slides": "slides.csv", "magnifications": [20], "twins": False, "input_size": 64}
    histology |= {"backbone": TINY, "weights": write_tiny_weights(folder / "tiny.safetensors")}
    histology["joint"] = {"steps": 200, "batch_size": 32, "tiles": 1, "stages": 9}
    histology["joint"]["learning_rate"] = 0.001
    keys = {"views": {"rna": "rna.csv", "he": histology}, "model": {"n_dlvs": 1}, "mlflow": False}
    keys["train"] = {"epochs": 0, "checkpoint_seconds": 0}
    (folder / "job.yaml").write_text(yaml.safe_dump(keys))
    return folder / "job.yaml"


def trained(job, out, *changes):
    """The test correlation, the choice of backbone, and the scores."""
    if (tiles := job.parent / "good/tiles").exists():  # Those of the first run serve the others.
        shutil.copytree(tiles, out / "tiles", dirs_exist_ok=True)
    run_job(load_job(str(job), list(changes)), str(out), last_stage="train")
    metrics, choice = (
        json.loads((out / name).read_text())
        for name in ("metrics.json", "embedders/he/choice.json")
    )
    return metrics["test"]["score"], choice, pd.read_parquet(out / "scores.parquet")


@pytest.fixture(scope="module")
def good(job):
    return trained(job, job.parent / "good")


def test_it_recovers_a_signal_that_the_frozen_backbone_misses(job, good, tmp_path):
    frozen = trained(job, tmp_path / "frozen", "views.he.joint=false")[0]
    joint, choice, _ = good
    print(f"frozen {frozen:.3f}, joint {joint:.3f}", choice)
    assert frozen < 0.5 and joint > 0.8 and choice["kept"] == "after joint training"


def test_it_finds_nothing_in_shuffled_patients(job, tmp_path):
    rna = pd.read_csv(job.parent / "rna.csv", index_col=0)
    rna.sample(frac=1, random_state=0).set_axis(rna.index).to_csv(tmp_path / "rna.csv")
    changes = f"views.rna={tmp_path}/rna.csv", "views.he.joint.steps=48"
    assert abs(trained(job, tmp_path / "run", *changes)[0]) < 0.35


@pytest.mark.slow
def test_a_backbone_that_training_has_spoilt_is_not_delivered(job, good, tmp_path):
    weights = tmp_path / "good.safetensors"
    stored = load_file(job.parent / "good/embedders/he/x20.safetensors")
    save_file({k.partition("network.")[2]: v for k, v in stored.items() if "network" in k}, weights)
    changes = f"views.he.weights={weights}", "views.he.joint=false"
    start = trained(job, tmp_path / "start", *changes)[0]
    harsh = "views.he.twins={steps: 16, batch_size: 16, hidden: [16], learning_rate: 0.03}"
    score, choice, _ = trained(job, tmp_path / "twins", *changes, harsh)
    assert choice["kept"] == "as pretrained" and score == pytest.approx(start, abs=1e-4)


@pytest.mark.slow
def test_two_workers_recover_it_too(job, good, tmp_path, ray_cluster):
    score = trained(job, tmp_path, "workers=2")[0]
    print(f"one process {good[0]:.3f}, two workers {score:.3f}")
    assert score > 0.8 and score == pytest.approx(good[0], abs=0.05)


@pytest.mark.slow
def test_two_workers_and_a_kill_give_the_same_model(job, tmp_path, ray_cluster):
    # The kinks of ReLU and max pooling amplify rounding, so this takes a smooth network.
    torch.manual_seed(0)
    network = timm.create_model("test_convnext", num_classes=0, ls_init_value=1.0)
    save_file(network.state_dict(), weights := tmp_path / "smooth.safetensors")
    changes = ["views.he.backbone=test_convnext", f"views.he.weights={weights}"]
    changes += ["views.he.joint.steps=48", f"views.rna={job.parent}/density.csv"]
    _, expected, whole = trained(job, tmp_path / "whole", *changes)
    assert expected["kept"] == "after joint training"
    assert expected["bits"]["after joint training"] > expected["bits"]["as pretrained"] + 0.02
    command = [sys.executable, "-c", KILLED_WHILE_WRITING, "checkpoint", "2", "train", job]
    command += ["--out", tmp_path / "killed", *(w for one in changes for w in ("--set", one))]
    assert subprocess.run(command, env=environment()).returncode == -signal.SIGKILL
    for name, workers in [("killed", 2), ("one", 1)]:
        _, choice, scores = trained(job, tmp_path / name, *changes, f"workers={workers}")
        assert choice["bits"] == pytest.approx(expected["bits"], abs=0.005)
        pd.testing.assert_frame_equal(scores, whole, atol=0.005)


def test_too_few_samples_to_validate_are_refused_before_any_tiling(job, tmp_path):
    with pytest.raises(UserError, match="needs validation samples"):
        run_job(load_job(str(job), ["split.test=0.7"]), str(tmp_path), last_stage="train")
    assert not (tmp_path / "tiles").exists()
