"""Where the work runs: in this process, or on Ray, which is started only when first needed."""

import os
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, TypeVar

from dlvpm_dist import storage
from dlvpm_dist.data.cohort import Shards
from dlvpm_dist.data.pieces import Task, run_in_turn

if TYPE_CHECKING:  # Importing torch would take most of the time of a command that trains nothing.
    import torch

    from dlvpm_dist.runtime.cluster import Cluster
    from dlvpm_dist.slides.reads import TableStream
    from dlvpm_dist.training.checkpoint import Checkpoint
    from dlvpm_dist.training.fit import Fit
    from dlvpm_dist.training.plan import Plan
    from dlvpm_dist.training.worker import Record, Worker

T = TypeVar("T")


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
        self.device, self.scratch = device, folder and storage.join(folder, ".dlvpm", "ray")

    @cached_property
    def cluster(self) -> "Cluster":
        from dlvpm_dist.runtime.cluster import ray_cluster

        cluster = self.enter_context(ray_cluster(max(1, self.workers)))
        if self.scratch:
            self.callback(storage.remove, self.scratch)
        return cluster

    @cached_property
    def use_gpu(self) -> bool:
        if not self.workers or self.cluster.embedded:
            return self._own_device().type == "cuda"
        from dlvpm_dist.runtime.preflight import capacity

        return self.device == "cuda" or (self.device == "auto" and capacity()["GPU"] > 0)

    def check(self, folder: str, workers: int = 0) -> None:
        """On a cluster, fail now if the workers can never start, or cannot see `folder`."""
        if self.workers and on_a_cluster() and not self.cluster.embedded:
            from dlvpm_dist.runtime.preflight import check_output, check_resources

            check_resources(max(workers, self.workers), self.use_gpu)
            check_output(folder)
        elif self.device == "cuda":
            self._own_device()

    def check_inputs(self, locations: Sequence[str]) -> None:
        """For files that tasks will read where they run."""
        if self.workers and on_a_cluster() and not self.cluster.embedded:
            from dlvpm_dist.runtime.preflight import check_visible

            check_visible(locations)

    def map(self, tasks: Sequence[Task]) -> Iterable[Any]:
        """A `Runner`: picklable tasks on Ray Data, or in turn where there are no workers."""
        if not self.workers:
            return run_in_turn(tasks)
        from dlvpm_dist.runtime.data import run_on_ray

        self.cluster  # noqa: B018 (starts Ray)
        return run_on_ray(tasks)

    def train(
        self,
        function: Callable[["Worker"], T],
        on_record: Callable[["Record"], None] = lambda record: None,
    ) -> T:
        """Call a picklable function on every training worker, and return the first's result."""
        if not self.workers:
            from dlvpm_dist.training.worker import Worker

            return function(Worker(self._own_device(), emit=on_record))
        from dlvpm_dist.runtime.train import train_on_ray

        return train_on_ray(
            function, on_record, self.cluster, self.workers, self.use_gpu, self.scratch
        )

    @property
    def tile_stream(self) -> "TableStream":
        """How workers get their tiles: from Ray Data, which reads ahead, if Ray is used."""
        if self.workers:
            from dlvpm_dist.runtime.data import stream_tables

            return stream_tables
        from dlvpm_dist.slides.reads import stream_in_turn

        return stream_in_turn

    def fit(
        self,
        plan: "Plan",
        on_record: Callable[["Record"], None] = lambda record: None,
        checkpoint: "Checkpoint | None" = None,
    ) -> "Fit":
        from dlvpm_dist.training.fit import fit

        plan = replace(plan, shards=self.sendable(plan.shards))
        return self.train(partial(fit, plan, checkpoint=checkpoint), on_record)

    def sendable(self, shards: Shards) -> Shards:
        """Ray's workers read their own shards, so that none is sent the whole cohort."""
        return replace(shards, held=None) if self.workers and shards.folder else shards

    def _own_device(self) -> "torch.device":
        from dlvpm_dist.training.loop import choose_device

        return choose_device(self.device)
