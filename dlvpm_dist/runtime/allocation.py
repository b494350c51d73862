"""Getting the workers' CPUs or GPUs from a cluster, which may first have to start nodes."""

import logging
import math
import time
from collections import Counter
from dataclasses import dataclass
from typing import Any

import ray
from ray.core.generated.autoscaler_pb2 import GetClusterStatusReply
from ray.experimental.internal_kv import internal_kv_get_gcs_client
from ray.util import placement_group, remove_placement_group

from dlvpm_dist.errors import UserError, some
from dlvpm_dist.runtime.cluster import Cluster

_MOST_CPUS_FOR_A_WORKER = 4
_SECONDS_FOR_STRAGGLERS = 180
_LONGEST_SILENCE_OF_AUTOSCALER = 120
_CPU, _GPU = {"CPU": 1.0}, {"CPU": 1.0, "GPU": 1.0}

Resources = dict[str, float]

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Allocation:
    """What each of a job's workers has."""

    cluster: Cluster
    workers: int
    cpus: int
    gpus: float

    @property
    def device(self) -> str:
        return "cuda" if self.gpus else "cpu"

    @property
    def resources(self) -> Resources:
        """What a training worker reserves. Any number of embedded ones share this machine."""
        reserved = {"CPU": 0.001 if self.cluster.embedded else self.cpus, "GPU": self.gpus}
        return {name: amount for name, amount in reserved.items() if amount}


def allocate(cluster: Cluster, workers: int, device: str, local_gpus: int) -> Allocation:
    """Wait until the cluster has room for the workers, or refuse if it never will.

    With `auto`, they take GPUs if the cluster has any, or if its autoscaler can add some.
    """
    if cluster.embedded:
        gpus = local_gpus and 1 / math.ceil(workers / local_gpus)
        cpus = max(1, int(ray.cluster_resources()["CPU"]) // workers)
        return Allocation(cluster, workers, cpus, gpus)
    use_gpu = device == "cuda" or (device == "auto" and _can_supply(_GPU, 1, wait=False))
    each, kind = (_GPU, "GPU") if use_gpu else (_CPU, "CPU")
    if not _can_supply(each, workers, wait=True):
        way_out = ", or set train.device to cpu" if use_gpu else ""
        supply = "fewer, even at its largest" if _status().is_autoscaled else room_for(each)
        raise UserError(
            f"{workers} workers need {workers} {kind}s, and this cluster can supply {supply}. "
            f"Lower the number of workers, add nodes{way_out}."
        )
    sizes = range(1, _MOST_CPUS_FOR_A_WORKER + 1)
    cpus = max(n for n in sizes if n == 1 or room_for(each | {"CPU": n}) >= workers)
    nodes = [node["NodeManagerAddress"] for node in ray.nodes() if _room_on(node, each)]
    why = " It has no GPU, and can add none." if device == "auto" and not use_gpu else ""
    log.info("The cluster has %ss on %d node(s): %s.%s", kind, len(nodes), some(nodes, 8), why)
    return Allocation(cluster, workers, cpus, float(use_gpu))


def room_for(each: Resources) -> int:
    """Count the workers of this size that the live nodes could hold."""
    return sum(_room_on(node, each) for node in ray.nodes())


def _room_on(node: dict[str, Any], each: Resources) -> int:
    return node["Alive"] and min(int(node["Resources"].get(k, 0) // v) for k, v in each.items())


def _can_supply(each: Resources, count: int, wait: bool) -> bool:
    """Ask the autoscaler for the workers, since its verdict is the only account of its limits."""
    if room_for(each) >= count or not _status().is_autoscaled:
        return room_for(each) >= count
    demand = placement_group([each] * count)
    try:
        return _watch(demand.id.hex(), each, count, wait)
    finally:
        remove_placement_group(demand)


def _watch(demand: str, each: Resources, count: int, wait: bool) -> bool:
    said, first_at, heard_at = "", math.inf, time.monotonic()
    rounds: set[int] = set()
    while (room := room_for(each)) < count:
        status, now = _status(), time.monotonic()
        if status.refuses(demand):
            return False
        if status.round not in rounds:
            rounds, heard_at = rounds | {status.round}, now
        # The round that was under way may have begun before the demand.
        if not wait and (room or len(rounds) > 2):
            break
        if now - heard_at > _LONGEST_SILENCE_OF_AUTOSCALER:
            raise UserError("The cluster's autoscaler does not answer. `ray status` may say why.")
        first_at = min(first_at, now if room else math.inf)
        if now - first_at > _SECONDS_FOR_STRAGGLERS:
            log.warning("Starting with room for %d of %d workers. More join later.", room, count)
            break
        news = f"Waiting for {count - room} {max(each)} worker(s). {status.activity}"
        if wait and news != said:
            log.info(said := news)
        time.sleep(1)
    return True


class _Status:
    """The autoscaler's last report. Ray's own parser leaves out what it found infeasible."""

    def __init__(self, reply: Any) -> None:
        self.state = reply.autoscaling_state
        self.round = self.state.autoscaler_state_version
        nodes = reply.cluster_resource_state.node_states
        self.is_autoscaled = bool(self.round) and any(node.instance_id for node in nodes)

    def refuses(self, demand: str) -> bool:
        return any(demand in each.details for each in self.state.infeasible_gang_resource_requests)

    @property
    def activity(self) -> str:
        kinds = Counter(each.ray_node_type_name for each in self.state.pending_instances)
        for request in self.state.pending_instance_requests:
            kinds[request.ray_node_type_name] += request.count
        starting = some(f"{count} {kind}" for kind, count in kinds.items())
        failure = "".join(
            f" A {each.ray_node_type_name} node failed to start: {each.reason}"
            for each in self.state.failed_instance_requests[:1]
        )
        doing = f"is starting {starting}" if starting else "has been asked for nodes"
        return f"The autoscaler {doing}.{failure}"


def _status() -> _Status:
    reply = internal_kv_get_gcs_client().get_cluster_status(timeout_s=30)
    return _Status(GetClusterStatusReply.FromString(reply))
