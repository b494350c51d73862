import numpy as np
import pytest
import torch

from dlvpm_dist.maths.reducer import Reducer
from dlvpm_dist.training.feed import Feed
from tests.cohorts import CPU, factor_views, prepared


@pytest.fixture(params=[False, True], ids=["held", "streamed"])
def cohort(request, tmp_path, monkeypatch):
    monkeypatch.setattr("dlvpm_dist.training.feed._SHARDS_IN_WINDOW", 4)
    keys = {"cohort": {"streaming": request.param}, "model": {"n_dlvs": 2}}
    return prepared(factor_views(203), n_test=30, folder=str(tmp_path), **keys)[1]


def feeds(cohort, workers):
    for rank in range(workers):
        reducer = Reducer()
        reducer.rank, reducer.world_size = rank, workers
        yield Feed(cohort.shards, reducer, CPU, seed=0)


def global_batches(cohort, workers, epoch):
    shares = [feed.batches(cohort.layout.training, 25, epoch) for feed in feeds(cohort, workers)]
    return [
        sorted(torch.cat([b.indices for b in step]).tolist()) for step in zip(*shares, strict=True)
    ]


@pytest.mark.parametrize("workers", [2, 3, 20])
def test_global_batches_do_not_depend_on_the_workers_and_drop_no_one(cohort, workers):
    batches = global_batches(cohort, workers, epoch=3)
    assert batches == global_batches(cohort, 1, epoch=3) != global_batches(cohort, 1, epoch=4)
    assert sorted(np.concatenate(batches)) == list(range(173))
    assert all(12 <= len(batch) <= 25 for batch in batches)


def test_chunks_give_each_patient_once_with_their_own_values(cohort):
    rows = cohort.shards.load(cohort.layout.everyone)
    chunks = [
        chunk for feed in feeds(cohort, 3) for _, chunk in feed.chunks(cohort.layout.validation)
    ]
    indices = torch.cat([chunk.indices for chunk in chunks])
    assert sorted(indices.tolist()) == list(cohort.layout.validation)
    np.testing.assert_array_equal(
        torch.cat([chunk.views[1] for chunk in chunks]), rows.views[1][indices]
    )


@pytest.mark.parametrize("row_bytes", [1, 2**40], ids=["kept", "too large to keep"])
def test_a_mapped_feed_gives_the_same_batches_with_their_views_changed(cohort, row_bytes):
    def doubled(shard, batch):
        return batch._replace(views=[2 * view for view in batch.views])

    rows = cohort.layout.inner
    for feed in feeds(cohort, 3):
        mapped = feed.mapped(doubled, cohort.layout.training, row_bytes)
        for ours, plain in zip(mapped.batches(rows, 25, 1), feed.batches(rows, 25, 1), strict=True):
            assert torch.equal(ours.is_own, plain.is_own)
            assert torch.equal(ours.views[0], 2 * plain.views[0])
