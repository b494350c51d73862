"""Twins on two Ray Train workers, each with its own tiles from Ray Data, against one process."""

import sys
from dataclasses import replace
from functools import partial

import pytest
import torch

from dlvpm_dist.compute import Compute
from dlvpm_dist.config.histology import TWINS_OBJECTIVES
from dlvpm_dist.maths.reducer import Reducer
from dlvpm_dist.training.checkpoint import Checkpoint
from dlvpm_dist.training.loop import Loop, Schedule
from dlvpm_dist.training.twins import fit_twins
from tests.histology import tiled_patients, twins_plan

CASES = [(name, 5) for name in TWINS_OBJECTIVES]
CASES += [(name, 40) for name in TWINS_OBJECTIVES if name != "iterative"]


def gradient(plan, worker, lopsided=False):
    network = plan.network(worker).train()
    loop = Loop(network, Schedule(1, 0), worker.reducer, 0)
    sharing = Reducer() if lopsided else worker.reducer
    batch = plan.pairs(next(plan.feed.batches(range(1), sharing)), worker.device)
    if lopsided:  # The first worker takes every tile, and the second none.
        count = 0 if worker.reducer.rank else batch.size
        batch = batch._replace(views=batch.views[:, :count], rows=batch.rows[:count])
    loop.module(batch, 0).backward()
    return torch.cat([parameter.grad.flatten() for parameter in network.parameters()])


def everything(plans, whole, checkpoint, worker):
    results = {case: gradient(plan, worker) for case, plan in plans.items()}
    results["lopsided"] = gradient(plans[CASES[0]], worker, lopsided=True)
    return results | {"fit": fit_twins(whole, worker, checkpoint)}


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory, ray_cluster):
    from ray import cloudpickle

    from dlvpm_dist.runtime.data import stream_tables

    folder = tmp_path_factory.mktemp("twins")
    patients, here = tiled_patients(folder, 21), Compute(0, "cpu")
    plans = {case: twins_plan(patients, 11, objective=case[0], outputs=case[1]) for case in CASES}
    whole = twins_plan(patients, 11, outputs=40, steps=20)
    alone = here.train(partial(everything, plans, whole, None), print)

    checkpoint = Checkpoint(str(folder / "state.safetensors"), 0)
    half = twins_plan(patients, 11, outputs=40, steps=16)
    begun = here.train(partial(fit_twins, half, checkpoint=checkpoint), print)
    cloudpickle.register_pickle_by_value(sys.modules[__name__])
    with Compute(2, "cpu") as compute:
        work = partial(everything, plans, replace(whole, stream=stream_tables), checkpoint)
        return alone, compute.train(work, print), begun


@pytest.mark.parametrize("case", [*CASES, "lopsided"], ids=str)
def test_gradients_agree(outcomes, case):
    alone, together, _ = outcomes
    error = (together[case] - alone[case]).norm() / alone[case].norm()
    print(f"{case}: relative error {error:.1e}")
    assert error < 1e-4


def test_a_fit_begun_in_one_process_ends_the_same_on_two_workers(outcomes):
    alone, together, begun = outcomes
    assert together["fit"].history[:1] == begun.history
    torch.testing.assert_close(together["fit"].weights, alone["fit"].weights, rtol=0, atol=2e-5)
    moved = alone["fit"].weights["representation.weight"] - begun.weights["representation.weight"]
    assert moved.abs().max() > 1e-4
