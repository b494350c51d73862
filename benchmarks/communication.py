"""What a step sends between workers, and how far that lets training scale.

python benchmarks/communication.py [scaling]

Bytes are counted, and a step's time is measured at each worker's share of the batch. The network is
assumed: a ring all-reduce, with the latency and bandwidth below, and no overlap with computation.
"""

import statistics

import torch
from measuring import run_parts, timed

from dlvpm_dist.config.job import FitSettings
from dlvpm_dist.data.splits import Partition
from dlvpm_dist.examples.simulation import Simulation
from dlvpm_dist.maths.reducer import Reducer
from dlvpm_dist.pipeline.prepare import prepare_partition
from dlvpm_dist.readers import read_cohort
from dlvpm_dist.training.feed import Feed
from dlvpm_dist.training.learner import Learner
from dlvpm_dist.training.loop import Loop
from dlvpm_dist.training.plan import plan_fit

LATENCY, BYTES_PER_SECOND = 50e-6, 25e9 / 8
WORKERS = (8, 64)


class LoneWorker(Reducer):
    """One of several workers, with the others' part of the sum worked out beforehand."""

    world_size = 2

    def sum(self, local):
        self.sent = local
        return local + self.others


def all_reduce_seconds(size, workers):
    return 2 * (workers - 1) * (LATENCY + size / workers / BYTES_PER_SECOND)


def scaling():
    """Four views of 2,000 features, all linked, with the default encoder and five DLVs."""
    tables = Simulation(8192, 2000, views=4).tables()
    settings = FitSettings(
        views={v: {"transform": "none"} for v in tables}, model={"start": "random"}
    )
    cohort = prepare_partition(
        read_cohort(tables), Partition(list(tables["rna"].index), []), settings
    )
    plan, reducer = plan_fit(settings, cohort), LoneWorker()
    learner = Learner(
        plan, Feed(plan.shards, Reducer(), torch.device("cpu"), 0), cohort.layout.training
    )
    inputs = learner.add_networks()
    loop = Loop(learner.model.train(), plan.schedule, Reducer(), 0, plan.batch_size)
    learner.model.reducer = reducer

    def step_seconds(size, workers):
        whole = next(inputs.batches(cohort.layout.training, size, 0))
        reducer.others = 0
        learner.model(whole, 0)
        reducer.others = reducer.sent.detach().clone()
        is_own = torch.arange(size) < size // workers
        reducer.others[is_own] = 0
        batch = whole.take(slice(size // workers))._replace(is_own=is_own)
        return statistics.median(timed(loop.step, batch, 1e-4)[0] for _ in range(15))

    alone = {size: step_seconds(size, 1) for size in (512, 8192)}
    gradients = sum(p.nbytes for p in loop.objective.parameters())
    print(f"A step sums {reducer.sent[0].nbytes} bytes a sample, and {gradients:,} of gradients")
    for size, seconds in alone.items():
        for workers in WORKERS:
            own = step_seconds(size, workers)
            sending = sum(all_reduce_seconds(n, workers) for n in (reducer.sent.nbytes, gradients))
            print(
                f"Batch {size:,} ({1000 * seconds:.0f} ms alone) on {workers} workers: computing "
                f"{1000 * own:.1f} ms, sending {1000 * sending:.1f} ms; "
                f"{seconds / (own + sending):.1f}x"
            )


if __name__ == "__main__":
    run_parts(scaling)
