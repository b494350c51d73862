"""Training a backbone's last stages by the path loss, on tiles beside their other views."""

import copy
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from dlvpm_dist.config.histology import Joint
from dlvpm_dist.data.rows import Rows
from dlvpm_dist.data.table_streams import TableStream
from dlvpm_dist.maths.path_ridge import LinearStart
from dlvpm_dist.models.architecture import Architecture
from dlvpm_dist.models.backbone import Backbone
from dlvpm_dist.models.batch import Batch
from dlvpm_dist.models.joint import JointNetwork, TilesAndRows
from dlvpm_dist.models.path_model import PathModel
from dlvpm_dist.slides.augment import turned
from dlvpm_dist.slides.images import TILE_SIZE
from dlvpm_dist.slides.tile_schedule import TileSchedule
from dlvpm_dist.training.checkpoint import Checkpoint
from dlvpm_dist.training.on_tiles import TileFeed, Tiles, train_on_tiles
from dlvpm_dist.training.twins import TrainedBackbone
from dlvpm_dist.training.worker import Worker

_DECAY = 0.1


@dataclass(frozen=True)
class JointPlan:
    backbone: Backbone
    settings: Joint
    schedule: TileSchedule
    stream: TableStream
    phase: str
    architecture: Architecture
    """Of linear encoders, with histology as the last view."""
    starts: list[LinearStart]
    centre: np.ndarray
    scale: np.ndarray
    rows: Rows
    """The other views of the schedule's samples. `present` has a column for histology too."""

    @property
    def feed(self) -> TileFeed:
        columns = [*self.rows.dense_views, self.rows.present, self.rows.confounds]
        return TileFeed(self.schedule, turned, self.stream, np.hstack(columns, dtype=np.float32))

    def network(self, worker: Worker) -> JointNetwork:
        paths = PathModel(self.architecture, seed=self.schedule.seed, reducer=worker.reducer)
        paths.start_at(self.starts)
        backbone = copy.deepcopy(self.backbone)
        backbone.freeze_all_but(self.settings.stages)
        network: Any = JointNetwork(backbone, paths, *map(torch.tensor, (self.centre, self.scale)))
        return network.to(worker.device, memory_format=torch.channels_last)

    def batch(self, tiles: Tiles, device: torch.device) -> TilesAndRows:
        each, rows = self.schedule.tiles_each, self.rows
        widths = [part.shape[1] for part in (*rows.views, rows.present, rows.confounds)]
        none = torch.zeros(0, dtype=torch.int64)
        places, samples = (tiles.get(name, none)[::each] for name in ("place", "sample"))
        beside = tiles.get("beside", torch.zeros(0, sum(widths)))[::each]
        *views, present, confounds = beside.to(device, non_blocking=True).split(widths, dim=1)
        is_own = torch.zeros(self.schedule.batch_size, dtype=torch.bool).index_fill(0, places, True)
        on_host = beside.split(widths, dim=1)[-2] > 0
        indices = samples.to(device, non_blocking=True)
        pixels = tiles.get("pixels", none.to(torch.uint8)).to(device, non_blocking=True)
        return TilesAndRows(
            pixels.view(-1, each, TILE_SIZE, TILE_SIZE, 3),
            Batch(indices, [*views], present > 0, confounds, on_host, is_own),
        )


def fit_joint(
    plan: JointPlan, worker: Worker, checkpoint: Checkpoint | None = None
) -> TrainedBackbone:
    """Train the backbone with the other views. Every worker gets the same result."""
    network, rates = plan.network(worker), (plan.settings.learning_rate, _DECAY)
    batch = partial(plan.batch, device=worker.device)
    history = train_on_tiles(
        network, plan.feed, batch, plan.settings.steps, rates, plan.phase, worker, checkpoint
    )
    weights = network.backbone.state_dict(prefix="backbone.")
    return TrainedBackbone({name: tensor.cpu() for name, tensor in weights.items()}, history)
