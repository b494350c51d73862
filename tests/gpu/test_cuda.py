"""A real GPU gives the CPU's model. Run with `make test-gpu`."""

import copy
import json

import numpy as np
import pandas as pd
import pytest
import torch

from dlvpm_dist import DLVPM
from dlvpm_dist.examples.simulation import Simulation
from dlvpm_dist.maths.devices import in_full_precision
from dlvpm_dist.maths.reducer import Reducer
from dlvpm_dist.training.loop import Loop, Schedule
from tests.cohorts import counts_of
from tests.commands import command, settings
from tests.gpu.steps import STEPS, WAITS_FOR_EIGH
from tests.histology import TINY, write_tiny_weights

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")]


@pytest.mark.parametrize("case", STEPS)
def test_steps_equal_the_cpus_and_never_wait(case):
    model, batch_on = STEPS[case]()
    losses = {}
    for device in ("cpu", "cuda"):
        loop = Loop(copy.deepcopy(model).to(device).train(), Schedule(1, 1e-4), Reducer(), 0)
        batch = batch_on(device)
        with in_full_precision():
            losses[device] = [loop.step(batch(), 1e-4)]
            torch.cuda.set_sync_debug_mode("default" if case in WAITS_FOR_EIGH else "error")
            try:
                losses[device] += [loop.step(batch(), 1e-4) for _ in range(2)]
            finally:
                torch.cuda.set_sync_debug_mode("default")
    torch.testing.assert_close(*losses.values(), rtol=1e-3, atol=1e-3, check_device=False)


def scores(job, out, *changes):
    command("run", job, "--out", out, *settings("mlflow=false", "analyses={}", *changes))
    return pd.read_parquet(out / "scores.parquet")


@pytest.mark.parametrize(
    "changes",
    [
        ["model.blend=0.75", "cross_validation={folds: 2}"],
        ["model.blend=0.75", "cohort.streaming=true"],
        ["model.n_dlvs=1", "confounds=[age]"],
        ["model.encoder=attention", "model.objective=correlation"],
        ["compare={methods: [linear, dgcca, contrastive, vicreg, autoencoder], epochs: 2}"],
        ["model.blend=0.75", "workers=1"],
        ["model.blend=0.75", "cohort.streaming=true", "workers=2"],
        ["model.encoder=mlp", "tune={learning_rate: [0.001, 1.0e-7]}", "workers=1"],
    ],
    ids=" ".join,
)
@pytest.mark.parametrize("samples", [300, 5500])
def test_a_job_gives_the_cpus_scores(tmp_path, samples, changes):
    job = Simulation(samples, 40, missing=0.2).write(str(tmp_path / "cohort"))
    on_gpu = scores(job, tmp_path / "gpu", "train.epochs=3", *changes, "train.device=cuda")
    on_cpu = scores(job, tmp_path / "cpu", "train.epochs=3", *changes, *ON_THE_CPU)
    pd.testing.assert_frame_equal(on_gpu, on_cpu, atol=0.01)


ON_THE_CPU = "workers=0", "train.device=cpu"


def test_sparse_counts_fit_and_transform_as_on_the_cpu():
    random = np.random.default_rng(0)
    depths, factors = random.lognormal(0, 0.5, 5500), random.standard_normal((2, 5500))
    views = {name: counts_of(random, depths, factors, 600) for name in "ab"}
    models = [DLVPM(2, epochs=2, blend=0.75, device=d).fit(views) for d in ("cuda", "cpu")]
    on_gpu, on_cpu = (np.asarray(model.transform(views)["a"]) for model in models)
    np.testing.assert_allclose(on_gpu, on_cpu, atol=0.02)


@pytest.mark.parametrize("workers", [0, 1])
def test_slides_go_through_twins_to_scores_that_the_cpu_repeats(tmp_path, workers):
    cohort = Simulation(80, 30, views=2, factors=1, site_effect=0, slides=True)
    job = cohort.write(str(tmp_path / "cohort"))
    keys = {"backbone": TINY, "weights": write_tiny_weights(tmp_path / "tiny.safetensors")}
    keys |= {"input_size": 64, "twins": "{epochs: 3, batch_size: 32, hidden: [32]}"}
    changes = [f"views.histology.{key}={value}" for key, value in keys.items()]
    changes += ["confounds=[]", "heatmaps=[P00]", "train.device=cuda", f"workers={workers}"]
    run = scores(job, tmp_path / "run", *changes).query("view == 'histology'").set_index("sample")
    assert json.loads((tmp_path / "run/metrics.json").read_text())["test"]["score"] > 0.5
    for device in ("cuda", "cpu"):
        view = f"histology={tmp_path}/cohort/slides.csv"
        out = tmp_path / device
        command("apply", tmp_path / "run", "--view", view, "--out", out, "--device", device)
        again = pd.read_parquet(out / "scores.parquet").set_index("sample")
        assert (again["dlv1"] - run["dlv1"]).abs().max() < 0.01
