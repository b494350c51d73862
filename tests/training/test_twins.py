from functools import partial

import pandas as pd
import pyarrow as pa
import pytest
import torch

from dlvpm_dist.config.histology import TWINS_OBJECTIVES
from dlvpm_dist.slides import shards
from dlvpm_dist.slides.tile_schedule import TileSchedule
from dlvpm_dist.training.checkpoint import Checkpoint
from dlvpm_dist.training.twins import fit_twins
from dlvpm_dist.training.worker import Worker
from tests.histology import tiled_patients, twins_plan

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def patients(tmp_path_factory):
    return tiled_patients(tmp_path_factory.mktemp("twins"), 25)


def visits(schedule, steps, rank=0, workers=1):
    windows = schedule.windows(steps, rank, workers)
    return pa.concat_tables(w.read() for w in windows if w.read).to_pandas()


def test_a_batch_takes_several_different_tiles_of_a_patient_in_a_small_cohort(patients):
    taken = visits(TileSchedule(patients, 20, batch_size=60, seed=0), range(12))
    assert taken.groupby("step")["image"].nunique().tolist() == [60] * 12
    assert taken["sample"].value_counts().min() >= 24


@pytest.mark.parametrize(("tiles_each", "pool"), [(1, 1), (2, 3)])
def test_steps_are_the_same_on_any_workers_and_after_any_restart(patients, tiles_each, pool):
    schedule = TileSchedule(patients, 20, 8, 0, tiles_each, pool)
    whole = visits(schedule, range(20)).query("step >= 7")
    parts = pd.concat(visits(schedule, range(7, 20), rank, 3) for rank in range(3))
    parts = parts.sort_values(["step", "place"], kind="stable")
    pd.testing.assert_frame_equal(parts.reset_index(drop=True), whole.reset_index(drop=True))
    assert set(whole.groupby("step")["sample"].nunique()) == {8}


def test_nearly_every_stored_tile_that_is_read_is_used(tmp_path, monkeypatch):
    schedule = TileSchedule(tiled_patients(tmp_path, 6, each=48), 20, 12, 0)
    groups, read = [], shards._read_rows
    monkeypatch.setattr(
        shards, "_read_rows", lambda f, rows: groups.extend({*rows // 16}) or read(f, rows)
    )
    assert len(visits(schedule, range(32))) == 16 * len(groups) == 32 * 12


@pytest.mark.parametrize("objective", TWINS_OBJECTIVES)
def test_each_objective_trains_the_backbone_and_lowers_its_loss(patients, objective):
    keys = {"objective": objective, "outputs": 4, "dropout": 0, "learning_rate": 0.002}
    plan = twins_plan(patients, 25, steps=64, **keys)
    weights, history = fit_twins(plan, Worker(CPU))
    losses = [record["loss"] for record in history]
    assert losses[-1] < losses[0]
    start = plan.network(Worker(CPU)).state_dict()
    changed = {name for name in weights if not torch.equal(weights[name], start[name])}
    assert {"backbone.network.conv1.0.weight", "representation.weight"} <= changed
    assert not any("running" in name or "projector" in name for name in changed)


def test_an_interrupted_fit_resumes_exactly(patients, tmp_path):
    def stop_after_two(record):
        if record["epoch"] == 2:
            raise KeyboardInterrupt

    plan, epochs = twins_plan(patients, 10, outputs=32, steps=60), []
    checkpoint = partial(Checkpoint, str(tmp_path / "state.safetensors"), 0)
    with pytest.raises(KeyboardInterrupt):
        fit_twins(plan, Worker(CPU, emit=stop_after_two), checkpoint())
    before = checkpoint().load()[1]
    resumed = fit_twins(plan, Worker(CPU, emit=lambda r: epochs.append(r["epoch"])), checkpoint())
    assert resumed.history[:2] == before and epochs == [1, 2, 3, 4]
    straight = fit_twins(plan, Worker(CPU))
    torch.testing.assert_close(resumed.weights, straight.weights, rtol=0, atol=0)
