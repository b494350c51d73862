"""Ray Data: running tasks over pieces of files, and streaming shards to a training worker."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import pyarrow as pa
import ray
from ray import cloudpickle
from ray.data import DataContext, Dataset, Datasource, ReadTask, TaskPoolStrategy
from ray.data.block import BlockMetadata

from dlvpm_dist.data.pieces import Task
from dlvpm_dist.data.rows import Rows
from dlvpm_dist.data.shards import read_shard_table, rows_of_table
from dlvpm_dist.errors import UserError
from dlvpm_dist.runtime.cluster import quieten

_BYTES_IN_FLIGHT = 128 * 2**20
_READERS = 2

Tables = Callable[[], Iterable[pa.Table]]


class _Tasks(Datasource):
    def __init__(self, tasks: Sequence[Tables]) -> None:
        super().__init__()
        self.tasks = tasks

    def estimate_inmemory_data_size(self) -> None:
        return None

    def get_read_tasks(self, parallelism: int, *args: Any, **kwargs: Any) -> list[ReadTask]:
        unknown = BlockMetadata(num_rows=None, size_bytes=None, input_files=None, exec_stats=None)
        # Ray asks a large task for its name, which a partial lacks.
        return [ReadTask(lambda task=task: task(), unknown) for task in self.tasks]


def _ordered_dataset(tasks: Sequence[Tables], **resources: Any) -> Dataset:
    context = DataContext.get_current().copy()
    context.execution_options.preserve_order = True
    limits = context.execution_options.resource_limits
    context.execution_options.resource_limits = limits.copy(object_store_memory=_BYTES_IN_FLIGHT)
    context.target_max_block_size = None
    context.enable_progress_bars = context.print_on_execution_start = False
    quieten("ray.data")
    # A task carries its view's fitted preprocessing, which no user can make smaller.
    warnings.filterwarnings("ignore", "The serialized size of your read function")
    with DataContext.current(context):
        return ray.data.read_datasource(_Tasks(tasks), override_num_blocks=len(tasks), **resources)


def _outcome(task: Task) -> Iterator[pa.Table]:
    try:
        outcome = task()
    except (UserError, OSError) as error:
        outcome = error
    yield pa.table({"outcome": pa.array([cloudpickle.dumps(outcome)], pa.large_binary())})


def run_on_ray(tasks: Sequence[Task]) -> Iterator[Any]:
    """A `Runner`. A user's mistake, or a full disk, is raised here as it was raised there."""
    if not tasks:
        return
    dataset = _ordered_dataset([partial(_outcome, task) for task in tasks], num_cpus=1)
    for table in dataset.iter_batches(batch_size=1, batch_format="pyarrow", prefetch_batches=0):
        outcome = cloudpickle.loads(table["outcome"][0].as_py())
        if isinstance(outcome, UserError | OSError):
            raise outcome
        yield outcome


def stream_tables(tasks: Sequence[Tables]) -> Iterator[pa.Table]:
    """One table for each task, in order, read ahead while a training worker trains."""
    if not tasks:
        return
    # The training workers may hold every CPU, so these light reads must not wait for one.
    dataset = _ordered_dataset(tasks, num_cpus=0, compute=TaskPoolStrategy(_READERS))
    yield from dataset.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0)


def stream_shards(locations: Sequence[str]) -> Iterator[Rows]:
    """A `ShardLoader`."""
    tasks = [partial(map, read_shard_table, [location]) for location in locations]
    return map(rows_of_table, stream_tables(tasks))
