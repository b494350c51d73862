"""Training a twin network on one magnification's tiles."""

import copy
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dlvpm_dist.config.histology import Twins
from dlvpm_dist.data.table_streams import TableStream, stream_here
from dlvpm_dist.models.backbone import Backbone
from dlvpm_dist.models.twins.network import TilePairs, TwinNetwork, output_width
from dlvpm_dist.slides.augment import augment_pairs
from dlvpm_dist.slides.images import TILE_SIZE
from dlvpm_dist.slides.tile_schedule import TileSchedule
from dlvpm_dist.training.checkpoint import Checkpoint
from dlvpm_dist.training.on_tiles import TileFeed, Tiles, train_on_tiles
from dlvpm_dist.training.worker import Record, Worker


@dataclass(frozen=True)
class TwinsPlan:
    backbone: Backbone
    settings: Twins
    schedule: TileSchedule
    stream: TableStream = stream_here
    phase: str = "twins"
    """Names the curves."""

    @property
    def steps(self) -> int:
        if not self.settings.epochs:
            return self.settings.steps
        tiles = self.settings.epochs * len(self.schedule.samples)
        return math.ceil(tiles / self.schedule.batch_size)

    @property
    def feed(self) -> TileFeed:
        return TileFeed(self.schedule, augment_pairs, self.stream)

    def network(self, worker: Worker) -> TwinNetwork:
        outputs = output_width(self.settings, self.schedule.batch_size)
        network: Any = TwinNetwork(
            copy.deepcopy(self.backbone), self.settings, outputs, self.schedule.seed, worker.reducer
        )
        return network.to(worker.device, memory_format=torch.channels_last)

    def pairs(self, tiles: Tiles, device: torch.device) -> TilePairs:
        pixels = tiles.get("pixels", torch.zeros(0, dtype=torch.uint8))
        views = pixels.to(device, non_blocking=True).view(-1, 2, TILE_SIZE, TILE_SIZE, 3)
        places = tiles.get("place", torch.zeros(0, dtype=torch.int64))
        return TilePairs(
            views.transpose(0, 1), places.to(device, non_blocking=True), self.schedule.batch_size
        )


class TrainedBackbone(NamedTuple):
    weights: dict[str, Tensor]
    history: list[Record]


def fit_twins(
    plan: TwinsPlan, worker: Worker, checkpoint: Checkpoint | None = None
) -> TrainedBackbone:
    """Train a backbone by Twins. Every worker calls this, and gets the same result."""
    network, rates = plan.network(worker), (plan.settings.learning_rate, 1)

    def pairs(tiles: Tiles) -> TilePairs:
        return plan.pairs(tiles, worker.device)

    history = train_on_tiles(
        network, plan.feed, pairs, plan.steps, rates, plan.phase, worker, checkpoint
    )
    return TrainedBackbone(network.kept_weights(), history)
