"""Joining a Ray cluster, or starting one that lives in this machine alone."""

import logging
import os
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import ray
import torch
from ray._private import ray_constants

from dlvpm_dist import storage
from dlvpm_dist.errors import UserError, is_verbose
from dlvpm_dist.interrupts import handling
from dlvpm_dist.runtime.environment import EMBEDDED_FOLDER, inherited_by_ray, private_folder

_OBJECT_STORE_BYTES = 2**30


@dataclass(frozen=True)
class Cluster:
    private_folder: str | None
    """Set for an embedded Ray, whose workers all share this machine."""

    @property
    def embedded(self) -> bool:
        return self.private_folder is not None


def ray_storage(location: str) -> dict[str, Any]:
    """Give a folder as the keywords of Train's and Tune's RunConfig."""
    filesystem, path = storage.locate(location)
    return {"storage_path": path} | (
        {"storage_filesystem": filesystem} if storage.is_uri(location) else {}
    )


def quieten(logger: str) -> None:
    logging.getLogger(logger).setLevel(logging.INFO if is_verbose() else logging.CRITICAL)


def _start_ray(**options: Any) -> None:
    level = logging.INFO if is_verbose() else logging.ERROR
    # Ray sets a handler of its own, under which SIGTERM aborts the process.
    with handling(signal.SIGTERM, signal.getsignal(signal.SIGTERM)):
        ray.init(logging_level=level, log_to_driver=is_verbose(), **options)


@contextmanager
def ray_cluster() -> Iterator[Cluster]:
    """The cluster that this process is in or was pointed at, else an embedded one."""
    cores = torch.get_num_threads()
    if ray.is_initialized():
        yield Cluster(os.environ.get(EMBEDDED_FOLDER))
        return
    with ExitStack() as stack:
        if os.environ.get("RAY_ADDRESS"):
            stack.callback(ray.shutdown)
            try:
                _start_ray()
            except ConnectionError as error:
                raise UserError(
                    f"RAY_ADDRESS names no Ray cluster that answers: {error}"
                ) from error
            yield Cluster(None)
            return
        folder = stack.enter_context(private_folder())
        stack.callback(ray.shutdown)
        ray_constants.ENABLE_RAY_CLUSTER = False  # In case the caller imported Ray first.
        with inherited_by_ray(folder):
            _start_ray(
                address="local",
                num_cpus=cores,
                include_dashboard=False,
                object_store_memory=_OBJECT_STORE_BYTES,
            )
        yield Cluster(str(folder))
