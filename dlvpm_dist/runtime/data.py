"""Ray Data: datasets of shards, tiles and new samples, read on CPUs while a model works."""

import warnings
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import ray
from ray.data import ActorPoolStrategy, DataContext, Dataset, Datasource, ReadTask, TaskPoolStrategy
from ray.data.block import BlockMetadata

from dlvpm_dist.data.rows import Rows
from dlvpm_dist.data.shards import read_shard_table, rows_of_table
from dlvpm_dist.data.table_streams import ROWS_IN_BLOCK, Change, ModelFactory, TableRead
from dlvpm_dist.runtime.allocation import Allocation
from dlvpm_dist.runtime.cluster import quieten
from dlvpm_dist.runtime.tasks import unwrapped_error, use_threads

_BYTES_IN_FLIGHT = 128 * 2**20
_READERS = (2, 8)
# A window of stored tiles, the next one, and the decoded tiles of some steps.
_SHARES_FOR_TILES = 4
_BYTES_IN_TILE_BLOCK = 4 * 2**20


class _Reads(Datasource):
    """One block for each read. Ray's own readers would split and join the files their own way."""

    def __init__(self, reads: Sequence[TableRead]) -> None:
        super().__init__()
        self.reads = reads

    def estimate_inmemory_data_size(self) -> None:
        return None

    def get_read_tasks(self, parallelism: int, *args: Any, **kwargs: Any) -> list[ReadTask]:
        unknown = BlockMetadata(num_rows=None, size_bytes=None, input_files=None, exec_stats=None)
        return [ReadTask(lambda read=read: [read()], unknown) for read in self.reads]


def _ordered_dataset(
    reads: Sequence[TableRead], consumers: int, block_bytes: int | None = None, **options: Any
) -> Dataset:
    context = DataContext.get_current().copy()
    execution = context.execution_options
    execution.preserve_order = True
    limit = consumers * _BYTES_IN_FLIGHT
    execution.resource_limits = execution.resource_limits.copy(object_store_memory=limit)
    context.target_max_block_size = block_bytes
    context.enable_progress_bars = context.print_on_execution_start = False
    quieten("ray.data")
    # A read carries its view's fitted preprocessing, which no user can make smaller.
    warnings.filterwarnings("ignore", "The serialized size of your read function")
    with DataContext.current(context):
        return ray.data.read_datasource(_Reads(reads), override_num_blocks=len(reads), **options)


def _tables(dataset: Dataset) -> Iterator[pa.Table]:
    try:
        yield from dataset.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0)
    except ray.exceptions.RayError as error:
        raise unwrapped_error(error) from None


def _on_this_node() -> dict[str, Any]:
    """Give the options of tasks that feed a training worker."""
    here = ray.get_runtime_context().get_node_id()
    cpus = next(node["Resources"].get("CPU", 0) for node in ray.nodes() if node["NodeID"] == here)
    # The training workers may hold every CPU, so these tasks must not wait for one.
    pool = TaskPoolStrategy(int(np.clip(cpus, *_READERS)))
    return {"num_cpus": 0, "compute": pool, "label_selector": {"ray.io/node-id": here}}


def stream_tables(reads: Sequence[TableRead], change: Change) -> Iterator[pa.Table]:
    """A `TableStream` for a training worker, on its own node."""
    if not reads:
        return
    options = _on_this_node()
    reading = options | {"compute": TaskPoolStrategy(1)}
    # Cut by size, since `repartition` would wait for a CPU. Each block is then decoded by a task.
    dataset = _ordered_dataset(reads, _SHARES_FOR_TILES, _BYTES_IN_TILE_BLOCK, **reading)
    yield from _tables(
        dataset.map_batches(change, batch_size=ROWS_IN_BLOCK, batch_format="pyarrow", **options)
    )


def stream_shards(locations: Sequence[str]) -> Iterator[Rows]:
    """A `ShardLoader`."""
    if reads := [partial(read_shard_table, one) for one in locations]:
        yield from map(rows_of_table, _tables(_ordered_dataset(reads, 1, **_on_this_node())))


class _Model:
    def __init__(self, factory: ModelFactory, device: str, threads: int) -> None:
        self.model = factory(device)
        use_threads(threads)

    def __call__(self, table: pa.Table) -> pa.Table:
        return self.model(table)


def infer_on_ray(
    allocation: Allocation, reads: Sequence[TableRead], factory: ModelFactory
) -> Iterator[pa.Table]:
    """An `Inferrer`, on a pool of actors. A lost node costs only the blocks that it held."""
    if not reads:
        return
    workers = min(allocation.workers, len(reads))
    # Half of each worker's CPUs are left unreserved, so that the reads always have room.
    readers = TaskPoolStrategy(max(2, workers * allocation.cpus))
    dataset = _ordered_dataset(reads, 2 * workers, num_cpus=0.5, compute=readers)
    yield from _tables(
        dataset.map_batches(
            _Model,
            fn_constructor_args=(factory, allocation.device, allocation.cpus),
            compute=ActorPoolStrategy(min_size=1, max_size=workers, initial_size=workers),
            num_cpus=allocation.resources["CPU"] / 2,
            num_gpus=allocation.gpus,
            batch_size=None,
            batch_format="pyarrow",
            zero_copy_batch=True,
        )
    )
