"""Training a twin network on one magnification's tiles."""

import copy
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dlvpm_dist.config.histology import Twins
from dlvpm_dist.data.table_streams import TableStream, stream_here
from dlvpm_dist.models.backbone import Backbone
from dlvpm_dist.models.twins.network import TwinNetwork, output_width
from dlvpm_dist.training.checkpoint import Checkpoint
from dlvpm_dist.training.loop import Loop, Schedule
from dlvpm_dist.training.twins_feed import TileFeed
from dlvpm_dist.training.worker import Record, Worker


@dataclass(frozen=True)
class TwinsPlan:
    backbone: Backbone
    settings: Twins
    feed: TileFeed
    stream: TableStream = stream_here
    phase: str = "twins"
    """Names the curves."""
    half_precision: bool = False

    def network(self, worker: Worker) -> TwinNetwork:
        outputs = output_width(self.settings, self.feed.smallest_batch)
        network: Any = TwinNetwork(
            copy.deepcopy(self.backbone), self.settings, outputs, self.feed.seed, worker.reducer
        )
        network.half_precision = self.half_precision
        return network.to(worker.device, memory_format=torch.channels_last)


class TwinsFit(NamedTuple):
    weights: dict[str, Tensor]
    """Of the backbone and the representation layer. The wide layers serve only in training."""
    history: list[Record]


def fit_twins(plan: TwinsPlan, worker: Worker, checkpoint: Checkpoint | None = None) -> TwinsFit:
    """Train a backbone by Twins. Every worker calls this, and gets the same result."""
    feed, epochs, network = plan.feed, plan.settings.epochs, plan.network(worker)
    loop = Loop(network, Schedule(epochs, plan.settings.learning_rate), worker.reducer, feed.seed)
    state, history = (checkpoint.load() if checkpoint else None) or ({}, [])
    if state:
        loop.restore(state)
    del state
    for record in history:
        worker.emit(record)
    batches = feed.batches(range(loop.epoch, epochs), worker.reducer, worker.device, plan.stream)
    for result in loop.run(lambda epoch: islice(batches, feed.steps), epochs):
        speed = {"patients_per_second": len(feed.slides) / result.seconds}
        history.append({"phase": plan.phase, "epochs": epochs, **result._asdict(), **speed})
        worker.end_epoch(checkpoint, loop.state, history)
    kept = {k: v.cpu() for k, v in network.state_dict().items() if not k.startswith("projector.")}
    return TwinsFit(kept, history)
