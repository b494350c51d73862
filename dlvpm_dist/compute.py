"""Where the work runs: in this process, or on Ray, which is started only when first needed."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from dlvpm_dist import storage
from dlvpm_dist.console.messages import now_doing, say
from dlvpm_dist.data.cohort import Shards
from dlvpm_dist.data.pieces import Task, run_in_turn
from dlvpm_dist.data.table_streams import (
    ModelFactory,
    TableRead,
    TableStream,
    infer_here,
    stream_here,
)
from dlvpm_dist.errors import naming

if TYPE_CHECKING:  # Importing torch would take most of the time of a command that trains nothing.
    from dlvpm_dist.runtime.allocation import Allocation
    from dlvpm_dist.runtime.cluster import Cluster
    from dlvpm_dist.training.checkpoint import Checkpoint
    from dlvpm_dist.training.fit import Fit
    from dlvpm_dist.training.plan import Plan
    from dlvpm_dist.training.worker import Record, Worker


def on_a_cluster() -> bool:
    """`ray job submit` sets RAY_ADDRESS, and a notebook may have called `ray.init`."""
    ray = sys.modules.get("ray")
    joined = ray and ray.is_initialized() and "DLVPM_EMBEDDED_RAY" not in os.environ
    return bool(os.environ.get("RAY_ADDRESS") or joined)


class Compute(ExitStack):
    def __init__(self, workers: int | None, device: str = "auto", folder: str = "") -> None:
        """`folder` is the output folder, which every node of a cluster can reach."""
        super().__init__()
        self.workers = int(on_a_cluster()) if workers is None else workers
        self.wanted_device = device
        self.scratch = folder and storage.join(folder, ".dlvpm", "ray")

    @cached_property
    def cluster(self) -> Cluster:
        from dlvpm_dist.runtime.cluster import ray_cluster

        cluster = self.enter_context(ray_cluster())
        if self.scratch:
            self.callback(storage.remove, self.scratch)
        return cluster

    @property
    def is_remote(self) -> bool:
        """Say whether the workers may be on other machines."""
        return bool(self.workers) and on_a_cluster() and not self.cluster.embedded

    @cached_property
    def allocation(self) -> Allocation:
        return self.allocate(self.workers)

    def allocate(self, workers: int) -> Allocation:
        """Get resources for this many workers, which may mean waiting for nodes to start."""
        import torch

        from dlvpm_dist.maths.devices import describe_device
        from dlvpm_dist.runtime.allocation import allocate
        from dlvpm_dist.runtime.tasks import Future

        if not self.is_remote:
            gpus = torch.cuda.device_count() if self._own_device() == "cuda" else 0
            return allocate(self.cluster, workers, self.wanted_device, gpus)
        now_doing("Waiting for the cluster's workers")
        allocation = allocate(self.cluster, workers, self.wanted_device, 0)
        if allocation.gpus:
            with naming("On the cluster's GPU node"):
                say(f"The GPU is {Future(describe_device, 'cuda', gpus=1)()}.")
        return allocation

    @property
    def device(self) -> str:
        """Name the kind of device that the workers have."""
        return self.allocation.device if self.is_remote else self._own_device()

    def check(self, folder: str) -> None:
        """Fail now if the workers can never start, or cannot see `folder`."""
        if self.is_remote or self.wanted_device == "cuda":
            self.device  # noqa: B018 (gets the workers)
        if self.is_remote:
            from dlvpm_dist.runtime.preflight import check_output

            check_output(folder)

    def check_inputs(self, locations: Sequence[str]) -> None:
        """For files that tasks will read where they run."""
        if self.is_remote:
            from dlvpm_dist.runtime.preflight import check_visible

            check_visible(locations)

    def map(self, tasks: Sequence[Task]) -> Iterable[Any]:
        """A `Runner`: picklable tasks of one CPU each, or in turn where there are no workers."""
        if not self.workers:
            return run_in_turn(tasks)
        from dlvpm_dist.runtime.tasks import run_on_ray

        self.cluster  # noqa: B018 (starts Ray)
        return run_on_ray(tasks)

    def submit[T](
        self, function: Callable[..., T], *arguments: Any, on_device: bool = False
    ) -> Callable[[], T]:
        """Start a call with one worker's CPUs, and its device if asked. Gives a function that
        waits for the result. With no workers, the call is made only then."""
        if not self.workers:
            return cache(partial(function, *arguments))
        from dlvpm_dist.runtime.tasks import Future

        cpus, gpus = self.allocation.cpus, self.allocation.gpus * on_device
        future = Future(function, *arguments, cpus=cpus, gpus=gpus)
        self.callback(future.cancel)
        return future

    def share(self, value: Any) -> Any:
        """Store a large value once, to be an argument of several calls to `submit`."""
        if not self.workers:
            return value
        from dlvpm_dist.runtime.tasks import share

        self.cluster  # noqa: B018 (starts Ray)
        return share(value)

    def infer(self, reads: Sequence[TableRead], factory: ModelFactory) -> Iterator[pa.Table]:
        """An `Inferrer`."""
        if not self.workers:
            return infer_here(reads, factory, self.device)
        from dlvpm_dist.runtime.data import infer_on_ray

        return infer_on_ray(self.allocation, reads, factory)

    def train[T](
        self,
        function: Callable[[Worker], T],
        on_record: Callable[[Record], None] = lambda record: None,
    ) -> T:
        """Call a picklable function on every training worker, and return the first's result."""
        if not self.workers:
            from dlvpm_dist.training.worker import alone_on

            return alone_on(self.wanted_device)(function, on_record)
        from dlvpm_dist.runtime.train import train_on_ray

        return train_on_ray(function, on_record, self.allocation, self.scratch)

    @property
    def tile_stream(self) -> TableStream:
        """How training workers get their tiles: from Ray Data, if Ray is used."""
        if not self.workers:
            return stream_here
        from dlvpm_dist.runtime.data import stream_tables

        return stream_tables

    def fit(
        self,
        plan: Plan,
        on_record: Callable[[Record], None] = lambda record: None,
        checkpoint: Checkpoint | None = None,
    ) -> Fit:
        from dlvpm_dist.training.fit import fit

        plan = replace(plan, shards=self.sendable(plan.shards))
        return self.train(partial(fit, plan, checkpoint=checkpoint), on_record)

    def sendable(self, shards: Shards) -> Shards:
        """Ray's workers read their own shards, so that none is sent the whole cohort."""
        return replace(shards, held=None) if self.workers and shards.folder else shards

    def _own_device(self) -> str:
        from dlvpm_dist.maths.devices import choose_device

        return choose_device(self.wanted_device).type
