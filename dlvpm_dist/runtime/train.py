"""Ray Train: one function on several DDP workers, restarted when any of them is lost."""

import math
import os
import tempfile
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import ray
import torch
import torch.distributed as dist
from ray.train import FailureConfig, RunConfig, ScalingConfig
from ray.train.torch import TorchConfig, TorchTrainer, get_device
from ray.train.torch.config import _TorchBackend

from dlvpm_dist.maths.reducer import GroupReducer, Reducer
from dlvpm_dist.runtime.cluster import Cluster, quieten
from dlvpm_dist.runtime.data import stream_shards
from dlvpm_dist.runtime.mailbox import Mailbox, Sender
from dlvpm_dist.training.worker import Record, Worker, once_each

T = TypeVar("T")
_MOST_RESTARTS = 10
_MOST_CPUS_FOR_A_WORKER = 4


def train_on_ray(
    function: Callable[[Worker], T],
    on_record: Callable[[Record], None],
    cluster: Cluster,
    workers: int,
    use_gpu: bool,
    scratch: str,
) -> T:
    """Returns the first worker's result. `function` resumes from its own checkpoints, and
    `scratch` is a folder that all nodes can reach."""
    quieten("ray.train")
    with Mailbox(once_each(on_record)) as mailbox:
        sender, reference = mailbox.sender(), ray.put(function)
        trainer = TorchTrainer(
            lambda: _work(ray.get(reference), sender),
            torch_config=_torch_config(cluster, use_gpu, workers),
            scaling_config=_scaling(cluster, workers, use_gpu),
            run_config=RunConfig(
                # Under a name that it has seen before, Ray would resume that run's state.
                name=uuid.uuid4().hex,
                **cluster.ray_storage(scratch),
                failure_config=FailureConfig(max_failures=_MOST_RESTARTS),
            ),
        )
        outcome = mailbox.outcome_of(trainer.fit)
    if isinstance(outcome, BaseException):
        raise outcome
    return outcome


def _work(function: Callable[[Worker], Any], sender: Sender) -> None:
    if not sender.has_reader():
        return
    first = ray.train.get_context().get_world_rank() == 0
    reducer = GroupReducer() if dist.get_world_size() > 1 else Reducer()
    if cpus := int(ray.get_runtime_context().get_assigned_resources().get("CPU", 0)):
        torch.set_num_threads(cpus)
    emit = sender.record if first else lambda record: None
    try:
        result = function(Worker(get_device(), reducer, stream_shards, emit))
    except Exception as error:
        peer_is_lost = isinstance(error, dist.DistError) or "gloo" in str(error)
        if not (peer_is_lost or isinstance(error, ray.exceptions.RayError)):
            sender.outcome(error)  # It would only happen again.
        # Ray now restarts all workers. If no one is reading by then, they return at once.
        raise
    if first:
        sender.outcome(result)


def _scaling(cluster: Cluster, workers: int, use_gpu: bool) -> ScalingConfig:
    # Any number of embedded workers share this machine; the thread count divides its cores.
    resources = {"CPU": 0.001 if cluster.embedded else _cpus_for_each(workers, use_gpu)}
    if use_gpu:
        resources["GPU"] = (
            1 / math.ceil(workers / torch.cuda.device_count()) if cluster.embedded else 1
        )
    return ScalingConfig(num_workers=workers, use_gpu=use_gpu, resources_per_worker=resources)


def _cpus_for_each(workers: int, use_gpu: bool) -> int:
    """As many as still let all the workers fit on the nodes that are up."""
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    for cpus in range(_MOST_CPUS_FOR_A_WORKER, 1, -1):
        room = [
            min(n.get("CPU", 0) // cpus, n.get("GPU", 0) if use_gpu else workers) for n in nodes
        ]
        if sum(room) >= workers:
            return cpus
    return 1


def _torch_config(cluster: Cluster, use_gpu: bool, workers: int) -> TorchConfig:
    if not cluster.embedded:
        if ray.util.get_node_ip_address() != "127.0.0.1":
            return TorchConfig()
        return _FileRendezvous(backend="nccl" if use_gpu else "gloo", folder=tempfile.gettempdir())
    # NCCL cannot put two workers on one GPU.
    backend = "nccl" if use_gpu and workers <= torch.cuda.device_count() else "gloo"
    return _FileRendezvous(backend=backend, folder=str(cluster.private_folder))


@dataclass
class _FileRendezvous(TorchConfig):
    """On one machine, workers meet through a file: torch's TCP store listens everywhere."""

    folder: str = ""

    @property
    def backend_cls(self) -> type:
        return _FileRendezvousBackend


class _FileRendezvousBackend(_TorchBackend):
    def on_start(self, worker_group: Any, backend_config: _FileRendezvous) -> None:
        meeting = f"file://{os.path.join(backend_config.folder, uuid.uuid4().hex)}"
        size = len(worker_group)
        ray.get(
            [
                worker_group.execute_single_async(
                    rank, _join, backend_config.backend, meeting, rank, size
                )
                for rank in range(size)
            ]
        )


def _join(backend: str, meeting: str, rank: int, size: int) -> None:
    dist.init_process_group(backend, meeting, rank=rank, world_size=size)
