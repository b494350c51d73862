"""Ray Train: one function on several DDP workers, restarted when any of them is lost."""

import logging
import os
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
import torch
import torch.distributed as dist
from ray.train import CheckpointConfig, FailureConfig, RunConfig, ScalingConfig, UserCallback
from ray.train.torch import TorchConfig, TorchTrainer, get_device
from ray.train.torch.config import _TorchBackend

from dlvpm_dist import storage
from dlvpm_dist.data.rows import Rows
from dlvpm_dist.errors import some
from dlvpm_dist.maths.devices import describe_device, in_full_precision
from dlvpm_dist.maths.reducer import GroupReducer, Reducer
from dlvpm_dist.runtime.allocation import Allocation
from dlvpm_dist.runtime.cluster import quieten, ray_storage
from dlvpm_dist.runtime.mailbox import Mailbox, Sender
from dlvpm_dist.runtime.tasks import use_threads
from dlvpm_dist.training.worker import Record, Worker, once_each

_MOST_RESTARTS = 10
# Adding a worker restarts them all from the last checkpoint.
_SECONDS_BETWEEN_RESIZES = 300
# A report makes every worker wait for Train's controller.
_SECONDS_BETWEEN_REPORTS = 10


def train_on_ray[T](
    function: Callable[[Worker], T],
    on_record: Callable[[Record], None],
    allocation: Allocation,
    scratch: str,
    elastic: bool = True,
) -> T:
    """Run `function` on every worker, and return the first one's result.

    It resumes from its own checkpoints. `scratch` is a folder that all nodes can reach, if there
    is one. An elastic run goes on with fewer workers while lost nodes have not come back.
    """
    quieten("ray.train")
    cluster, workers = allocation.cluster, allocation.workers
    is_elastic = elastic and workers > 1 and not cluster.embedded
    with ExitStack() as stack:
        mailbox = stack.enter_context(Mailbox(once_each(on_record)))
        folder = (
            cluster.private_folder or scratch or stack.enter_context(tempfile.TemporaryDirectory())
        )
        sender, reference = mailbox.sender(), ray.put(function)
        trainer = TorchTrainer(
            lambda: _work(ray.get(reference), sender, allocation),
            torch_config=_torch_config(allocation),
            scaling_config=ScalingConfig(
                num_workers=(1, workers) if is_elastic else workers,
                use_gpu=bool(allocation.gpus),
                resources_per_worker=allocation.resources,
                elastic_resize_monitor_interval_s=_SECONDS_BETWEEN_RESIZES,
            ),
            run_config=RunConfig(
                # Under a name that it has seen before, Ray would resume that run's state.
                name=f"dlvpm-{uuid.uuid4().hex[:12]}",
                **ray_storage(folder),
                failure_config=FailureConfig(max_failures=_MOST_RESTARTS),
                checkpoint_config=CheckpointConfig(num_to_keep=1),
                callbacks=[_LossNotice(sender)],
            ),
        )
        outcome = mailbox.outcome_of(trainer.fit)
    if isinstance(outcome, BaseException):
        raise outcome
    return outcome


def _work(function: Callable[[Worker], Any], sender: Sender, allocation: Allocation) -> None:
    if not sender.has_reader():
        return
    first, device = ray.train.get_context().get_world_rank() == 0, get_device()
    reducer = GroupReducer() if dist.get_world_size() > 1 else Reducer()
    use_threads(allocation.cpus)
    sender.forward_warnings()
    devices = reducer.gather(f"{ray.util.get_node_ip_address()} ({describe_device(device)})")
    if first and not allocation.cluster.embedded:
        sender.say(logging.INFO, f"Training on {len(devices)} worker(s): {some(devices, 8)}")
    emit = sender.record if first else lambda record: None
    try:
        with in_full_precision():
            result = function(Worker(device, reducer, stream_shards, emit, _Reporter(reducer)))
    except Exception as error:
        if not _is_transient(error):
            sender.outcome(error)
        # Ray now restarts all workers. If no one is reading by then, they return at once.
        raise
    if first:
        sender.outcome(result)


def _is_transient(error: Exception) -> bool:
    """Tell the loss of a peer or of storage from an error that would only happen again."""
    is_of_peer = isinstance(error, dist.DistError | ray.exceptions.RayError) or "gloo" in str(error)
    return is_of_peer or storage.may_pass(error)


def stream_shards(locations: Sequence[str]) -> Iterator[Rows]:
    from dlvpm_dist.runtime import data  # Most cohorts are held, and never need Ray Data.

    return data.stream_shards(locations)


class _Reporter:
    """Reports each checkpoint to Train, with that epoch's figures and a pointer to its file."""

    def __init__(self, reducer: Reducer) -> None:
        self.reducer, self.reported_at = reducer, -float("inf")

    def __call__(self, saved: str | None, record: Record) -> None:
        is_due = saved and time.monotonic() - self.reported_at >= _SECONDS_BETWEEN_REPORTS
        if not self.reducer.gather(is_due)[0]:
            return
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "location.txt").write_text(str(saved).partition("?")[0])
            pointer = ray.train.Checkpoint.from_directory(folder) if saved else None
            ray.train.report({key: record[key] for key in ("epoch", "epochs", "loss")}, pointer)
        self.reported_at = time.monotonic()


class _LossNotice(UserCallback):
    def __init__(self, sender: Sender) -> None:
        self.sender = sender

    def after_exception(self, run_context: Any, worker_exceptions: dict[int, Exception]) -> None:
        rank, error = min(worker_exceptions.items())
        cause = str(error).strip().partition("\n")[0][:200]
        self.sender.say(
            logging.WARNING,
            f"Worker {rank} stopped ({cause}). Ray restarts the workers from the last checkpoint.",
        )


def _torch_config(allocation: Allocation) -> TorchConfig:
    cluster, use_gpu, workers = allocation.cluster, allocation.gpus, allocation.workers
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
