"""The same model on any number of Ray Train workers, each of which holds different rows."""

import sys
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
import pytest
import torch
import torch.distributed as dist
from torch import nn

from dlvpm_dist.compute import Compute
from dlvpm_dist.data.stored_cohort import save_cohort
from dlvpm_dist.examples.simulation import Simulation
from dlvpm_dist.models.batch import Batch
from dlvpm_dist.training.fit import fit
from dlvpm_dist.training.loop import Loop
from dlvpm_dist.training.plan import plan_fit
from tests.cohorts import counts_of, prepared

STEP_CASES = list(
    product(["contrastive", "correlation"], ["iterative", "whitening"], ["quiet", "noisy"])
)
WHOLE_RUNS = ["default", "streamed", "batch norm", "sparse counts from sums", "guided from sums"]


def simulated(folder=None, **keys):
    simulation = Simulation(230, 24, missing=0.3)
    keys["model"] = {"n_dlvs": 3, **keys.get("model", {})}
    views, clinical = simulation.tables(), simulation.clinical
    if "targets" in keys:
        views["narrow"] = simulation.truth[["factor2"]].round()
    return prepared(views, clinical, 31, folder=folder, confounds=["site", "age"], **keys)


def sparse_counts(folder, **keys):
    random = np.random.default_rng(0)
    depths, factors = random.lognormal(0, 0.5, 230), random.standard_normal((2, 230))
    views = {name: counts_of(random, depths, factors, 600) for name in "ab"}
    views["b"][::5] = np.nan
    keys["model"]["n_dlvs"] = 2
    settings, cohort = prepared(views, None, 31, folder=folder, **keys)
    assert all(cohort.layout.sparse) and cohort.layout.n_confounds
    return settings, cohort


def with_batch_norm():
    torch.manual_seed(0)
    layers = nn.Linear(24, 12, bias=False), nn.BatchNorm1d(12), nn.Tanh()
    return {"mirna": nn.Sequential(*layers)}


def step_plan(objective, orthogonalization, noise):
    amount = 0.2 * (noise == "noisy")
    model = {
        "objective": objective,
        "orthogonalization": orthogonalization,
        "dropout": amount,
        "input_noise": amount,
    }
    settings, cohort = simulated(model=model | {"encoder": "mlp", "l1": 0.01, "l2": 0.01})
    return plan_fit(settings, cohort, with_batch_norm() if noise == "noisy" else {})


def share_of(batch, rank, workers):
    """Uneven shares. The last worker has no row of the third view; the middle of three, no row."""
    lacks_view = ~batch.present[:, 2] & (batch.indices % 3 > 0)
    owner = torch.where(lacks_view, workers - 1, 0)
    return own_rows(batch, owner == rank)


def own_rows(batch, is_own):
    return batch.take(is_own.nonzero()[:, 0])._replace(is_own=is_own)


def three_steps(plan, worker):
    model = plan.model(worker.reducer).double().train()
    loop, measured = Loop(model, plan.schedule, worker.reducer, 0), {}
    for step in range(3):
        rows = Batch.of(plan.shards.held[60 * step : 60 * step + 60][np.arange(60)], False)
        rows = rows._replace(views=[view.double() for view in rows.views])
        batch = share_of(rows, worker.reducer.rank, worker.reducer.world_size)
        if step == 1 and worker.reducer.world_size == 3:
            owner = rows.indices % 7 % 3
            batch = own_rows(rows, owner == worker.reducer.rank)
        measured[f"loss {step}"] = loss = loop.module(batch, step)
        loss.backward()
        measured |= {f"{name} {step}": p.grad.clone() for name, p in model.named_parameters()}
        loop.optimizer.step(0.01)
    return {k: v.detach() for k, v in (measured | dict(model.named_buffers())).items()}


def all_reduces_in_a_step(plan, worker):
    model, calls, real = plan.model(worker.reducer).train(), [], dist.all_reduce
    rows = Batch.of(plan.shards.held[np.arange(50)], False)
    rank, size = worker.reducer.rank, worker.reducer.world_size
    dist.all_reduce = lambda tensor: calls.append(real(tensor))
    try:
        model(own_rows(rows, rows.indices % size == rank), 0).backward()
    finally:
        dist.all_reduce = real
    return len(calls)


def everything(step_plans, whole_plans, worker):
    results = {case: three_steps(plan, worker) for case, plan in step_plans.items()}
    results["all-reduces"] = {
        all_reduces_in_a_step(step_plans[case], worker) for case in STEP_CASES[::4]
    }
    return results | {case: fit(plan, worker) for case, plan in whole_plans.items()}


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    whole = {}
    for case in WHOLE_RUNS:
        folder = str(tmp_path_factory.mktemp("cohort"))
        keys = {
            "train": {"batch_size": 50, "epochs": 3},
            "cohort": {"streaming": case == "streamed"},
        }
        # A set blend keeps the trained network in the scores, whatever validation would say.
        keys |= {} if case == "default" else {"model": {"blend": 0.75}}
        if "guided" in case:
            keys["targets"] = {"subtype": {}, "death": {"time": "time", "event": "event"}}
        settings, cohort = (sparse_counts if "sparse" in case else simulated)(folder, **keys)
        modules = with_batch_norm() if case == "batch norm" else {}
        plan = plan_fit(settings, save_cohort(cohort, folder), modules)
        plan = replace(plan, exact_starts={}) if "sums" in case else plan
        whole[case] = replace(plan, shards=replace(plan.shards, held=None))
    return partial(everything, {case: step_plan(*case) for case in STEP_CASES}, whole)


@pytest.fixture(scope="module")
def alone(work):
    return Compute(0, "cpu").train(work, print)


@pytest.fixture(
    scope="module", params=[*(pytest.param(n, marks=pytest.mark.slow) for n in (1, 2)), 3]
)
def workers(request):
    return request.param


@pytest.fixture(scope="module")
def together(work, workers, ray_cluster):
    from ray import cloudpickle

    cloudpickle.register_pickle_by_value(sys.modules[__name__])
    with Compute(workers, "cpu") as compute:
        return compute.train(work, print)


@pytest.mark.parametrize("case", STEP_CASES, ids="-".join)
def test_losses_gradients_and_buffers_equal_one_process(alone, together, case):
    torch.testing.assert_close(together[case], alone[case], rtol=0, atol=1e-9)


def test_a_steps_statistics_take_one_all_reduce(together, workers):
    assert together["all-reduces"] == {workers > 1}


@pytest.mark.parametrize("case", WHOLE_RUNS)
def test_a_whole_run_gives_everyone_the_same_scores(alone, together, case):
    assert np.isfinite(together[case].scores[0]).all() and together[case].scores.shape[1] == 230
    np.testing.assert_allclose(together[case].scores, alone[case].scores, rtol=0, atol=1e-3)
