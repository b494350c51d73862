"""Ray tasks: independent pieces of work, which Ray runs again if their node is lost."""

import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import ray
from threadpoolctl import threadpool_limits

from dlvpm_dist.data.pieces import Task
from dlvpm_dist.errors import UserError

_MOST_RETRIES = 10
_TASKS_FOR_A_CPU, _FEWEST_AHEAD = 2, 8


def use_threads(count: int) -> None:
    """Give NumPy, and torch if it is loaded, the cores that this process has reserved."""
    threadpool_limits(count)
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(count)


def _run(threads: int, function: Callable[..., Any], *arguments: Any) -> Any:
    use_threads(threads)
    return function(*arguments)


_ON_CPUS = ray.remote(max_retries=_MOST_RETRIES)(_run)
# Only a process that ends gives its GPU memory back.
_ON_A_GPU = ray.remote(max_retries=_MOST_RETRIES, max_calls=1)(_run)


class Future:
    """A task that has been sent. Calling it waits for its result."""

    def __init__(
        self, function: Callable[..., Any], *arguments: Any, cpus: int = 1, gpus: float = 0
    ) -> None:
        named = function.func if isinstance(function, partial) else function
        name = getattr(named, "__name__", "task").lstrip("_")
        task = (_ON_A_GPU if gpus else _ON_CPUS).options(name=name, num_cpus=cpus, num_gpus=gpus)
        self.reference = task.remote(cpus, function, *arguments)

    def __call__(self) -> Any:
        try:
            return ray.get(self.reference)
        except ray.exceptions.RayTaskError as error:
            raise unwrapped_error(error) from None

    def cancel(self) -> None:
        ray.cancel(self.reference)


def share(value: Any) -> Any:
    return ray.put(value)


def unwrapped_error(error: BaseException) -> BaseException:
    """Give a user's mistake, or a full disk, as it was raised on the worker."""
    cause: Any = error
    while cause is not None:
        if isinstance(cause, UserError | OSError) and not isinstance(
            cause, ray.exceptions.RayError
        ):
            return cause
        cause = getattr(cause, "cause", None) or cause.__cause__
    return error


def run_on_ray(tasks: Sequence[Task]) -> Iterator[Any]:
    """A `Runner`. It keeps enough tasks waiting to fill the cluster, and to make it grow."""
    sent: deque[Future] = deque()
    try:
        for task in tasks:
            sent.append(Future(task))
            cpus = ray.cluster_resources().get("CPU", 0)
            while len(sent) >= max(_FEWEST_AHEAD, _TASKS_FOR_A_CPU * cpus):
                yield sent.popleft()()
        while sent:
            yield sent.popleft()()
    finally:
        for future in sent if ray.is_initialized() else ():
            future.cancel()
