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

from dlvpm_dist.data.stored_cohort import save_cohort
from dlvpm_dist.examples.simulation import Simulation
from dlvpm_dist.models.batch import Batch
from dlvpm_dist.training.fit import fit
from dlvpm_dist.training.loop import Loop
from dlvpm_dist.training.plan import plan_fit
from dlvpm_dist.workflows.compute import Compute
from tests.cohorts import prepared

STEP_CASES = list(product(["iterative", "whitening"], ["quiet", "noisy"]))
WHOLE_RUNS = ["default", "streamed", "batch norm"]


def simulated(folder=None, **keys):
    simulation = Simulation(230, 24, missing=0.3)
    keys["model"] = {"n_dlvs": 3, **keys.get("model", {})}
    views, clinical = simulation.tables(), simulation.clinical
    return prepared(views, clinical, 31, folder=folder, confounds=["site", "age"], **keys)


def with_batch_norm():
    torch.manual_seed(0)
    layers = nn.Linear(24, 12, bias=False), nn.BatchNorm1d(12), nn.Tanh()
    return {"mirna": nn.Sequential(*layers)}


def step_plan(orthogonalization, noise):
    amount = 0.2 * (noise == "noisy")
    model = {"orthogonalization": orthogonalization, "dropout": amount, "input_noise": amount}
    settings, cohort = simulated(model=model | {"encoder": "mlp", "l1": 0.01, "l2": 0.01})
    return plan_fit(settings, cohort, with_batch_norm() if noise == "noisy" else {})


def share_of(batch, rank, workers):
    """Uneven shares. The last worker has no row of the third view; the middle of three, no row."""
    lacks_view = ~batch.present[:, 2] & (batch.places % 3 > 0)
    owner = torch.where(lacks_view, workers - 1, 0)
    return batch.take((owner == rank).nonzero()[:, 0])


def three_steps(plan, worker):
    model = plan.model(worker.reducer).double().train()
    loop, measured = Loop(model, plan.schedule, worker.reducer, 0), {}
    for step in range(3):
        rows = Batch.of(plan.shards.held[60 * step : 60 * step + 60][np.arange(60)], False)
        rows = rows._replace(views=[view.double() for view in rows.views])
        batch = share_of(rows, worker.reducer.rank, worker.reducer.world_size)
        if step == 1 and worker.reducer.world_size == 3:
            owner = rows.places % 7 % 3
            batch = rows.take((owner == worker.reducer.rank).nonzero()[:, 0])
        measured[f"loss {step}"] = loss = loop.module(batch, step)
        loss.backward()
        measured |= {f"{name} {step}": p.grad.clone() for name, p in model.named_parameters()}
        loop.optimizer.step(0.01)
    return {k: v.detach() for k, v in (measured | dict(model.named_buffers())).items()}


def all_reduces_in_a_step(plan, worker):
    model, calls, real = plan.model(worker.reducer).train(), [], dist.all_reduce
    dist.all_reduce = lambda tensor: calls.append(real(tensor))
    try:
        model(Batch.of(plan.shards.held[np.arange(50)], False), 0).backward()
    finally:
        dist.all_reduce = real
    return len(calls)


def everything(step_plans, whole_plans, worker):
    results = {case: three_steps(plan, worker) for case, plan in step_plans.items()}
    results["all-reduces"] = all_reduces_in_a_step(step_plans[STEP_CASES[0]], worker)
    return results | {case: fit(plan, worker) for case, plan in whole_plans.items()}


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    whole = {}
    for case in WHOLE_RUNS:
        folder = str(tmp_path_factory.mktemp("cohort"))
        train = {"batch_size": 50} | ({} if case == "default" else {"epochs": 2})
        settings, cohort = simulated(folder, cohort={"streaming": case == "streamed"}, train=train)
        modules = with_batch_norm() if case == "batch norm" else {}
        plan = plan_fit(settings, save_cohort(cohort, folder), modules)
        short = replace(plan.schedule, epochs=min(plan.schedule.epochs, 4))
        whole[case] = replace(plan, schedule=short, shards=replace(plan.shards, held=None))
    return partial(everything, {case: step_plan(*case) for case in STEP_CASES}, whole)


@pytest.fixture(scope="module")
def alone(work):
    return Compute(0, "cpu").train(work, print)


@pytest.fixture(scope="module", params=[1, 2, 3])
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
    assert together["all-reduces"] == (workers > 1)


@pytest.mark.parametrize("case", WHOLE_RUNS)
def test_a_whole_run_gives_everyone_the_same_scores(alone, together, case):
    assert np.isfinite(together[case].scores[0]).all() and together[case].scores.shape[1] == 230
    np.testing.assert_allclose(together[case].scores, alone[case].scores, rtol=0, atol=1e-3)
