from functools import partial

import pytest
import torch

from dlvpm_dist.config.histology import TWINS_OBJECTIVES
from dlvpm_dist.data.table_streams import stream_here
from dlvpm_dist.maths.reducer import Reducer
from dlvpm_dist.training.checkpoint import Checkpoint
from dlvpm_dist.training.twins import fit_twins
from dlvpm_dist.training.twins_feed import TileFeed
from dlvpm_dist.training.worker import Worker
from tests.histology import tiled_patients, twins_plan

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def patients(tmp_path_factory):
    return tiled_patients(tmp_path_factory.mktemp("twins"), 25)


def test_an_epoch_takes_one_fresh_tile_from_each_patient(patients):
    epochs = []

    def watch(reads):
        tables = list(stream_here(reads))
        epochs.append({image for table in tables for image in table["image"].to_pylist()})
        return iter(tables)

    feed = TileFeed(patients, 20, batch_size=10, seed=0)
    for epoch in range(12):
        batches = list(feed.batches(range(epoch, epoch + 1), Reducer(), CPU, watch))
        assert [batch.size for batch in batches] == [9, 8, 8]
        assert not torch.equal(*batches[0].views)
    assert {len(tiles) for tiles in epochs} == {25}
    assert len(set().union(*epochs)) > 70


@pytest.mark.parametrize("objective", TWINS_OBJECTIVES)
def test_each_objective_trains_the_backbone_and_lowers_its_loss(patients, objective):
    keys = {"objective": objective, "outputs": 4, "dropout": 0, "learning_rate": 0.002}
    plan = twins_plan(patients, 25, epochs=60, **keys)
    weights, history = fit_twins(plan, Worker(CPU))
    losses = [record["loss"] for record in history]
    assert sum(losses[-15:]) < sum(losses[:15])
    start = plan.network(Worker(CPU)).state_dict()
    changed = {name for name in weights if not torch.equal(weights[name], start[name])}
    assert {"backbone.network.conv1.0.weight", "representation.weight"} <= changed
    assert not any("running" in name or "projector" in name for name in changed)


def test_an_interrupted_fit_resumes_exactly(patients, tmp_path):
    def stop_after_two(record):
        if record["epoch"] == 2:
            raise KeyboardInterrupt

    plan, epochs = twins_plan(patients, 10, outputs=32), []
    checkpoint = partial(Checkpoint, str(tmp_path / "state.safetensors"), 0)
    with pytest.raises(KeyboardInterrupt):
        fit_twins(plan, Worker(CPU, emit=stop_after_two), checkpoint())
    before = checkpoint().load()[1]
    resumed = fit_twins(plan, Worker(CPU, emit=lambda r: epochs.append(r["epoch"])), checkpoint())
    assert resumed.history[:2] == before and epochs == [1, 2, 3, 4]
    straight = fit_twins(plan, Worker(CPU))
    torch.testing.assert_close(resumed.weights, straight.weights, rtol=0, atol=0)
