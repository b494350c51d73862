"""A worker's share of each batch of tile pairs.

The batch, each patient's tile and its distortions follow from the seed and the epoch alone. So
the network is the same on any number of workers, and after any restart.
"""

import math
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch

from dlvpm_dist import streams
from dlvpm_dist.data.table_streams import TableStream
from dlvpm_dist.maths.reducer import Reducer
from dlvpm_dist.models.twins.network import TilePairs
from dlvpm_dist.slides.augment import augment_pairs, augment_pairs_on_device
from dlvpm_dist.slides.images import decode_tiles
from dlvpm_dist.slides.patients import Patients
from dlvpm_dist.slides.reads import picked_images

_STEPS_IN_STREAM = 256


class _Share(NamedTuple):
    epoch: int
    size: int
    rows: np.ndarray
    patients: np.ndarray
    tiles: np.ndarray


class TileFeed:
    def __init__(self, patients: Patients, magnification: int, batch_size: int, seed: int) -> None:
        self.slides = [patients[name] for name in sorted(patients)]
        self.magnification, self.seed = magnification, seed
        self.n_tiles = [sum(r.n_tiles(magnification) for r in own) for own in self.slides]
        self.steps = math.ceil(len(patients) / batch_size)
        """In an epoch, which takes one tile from each patient, in nearly equal batches."""
        self.smallest_batch = len(patients) // self.steps

    def batches(
        self, epochs: range, reducer: Reducer, device: torch.device, stream: TableStream
    ) -> Iterator[TilePairs]:
        """Yield the epochs' batches from one stream, so that reading stays ahead throughout."""
        shares = (share for epoch in epochs for share in self._shares(epoch, reducer))
        while ahead := list(islice(shares, _STEPS_IN_STREAM)):
            wanted = [
                [(self.slides[p], tile) for p, tile in zip(s.patients, s.tiles, strict=True)]
                for s in ahead
            ]
            tables = stream(
                [partial(picked_images, picks, self.magnification) for picks in wanted if picks]
            )
            for share in ahead:
                images = next(tables)["image"].to_pylist() if len(share.rows) else []
                yield self._pairs(images, share, device)

    def _shares(self, epoch: int, reducer: Reducer) -> Iterator[_Share]:
        random = np.random.default_rng([self.seed, streams.TILE_BATCHES, self.magnification, epoch])
        tiles = random.integers(self.n_tiles)
        for batch in np.array_split(random.permutation(len(tiles)), self.steps):
            rows = np.arange(reducer.rank, len(batch), reducer.world_size)
            yield _Share(epoch, len(batch), rows, batch[rows], tiles[batch[rows]])

    def _pairs(self, images: list[bytes], share: _Share, device: torch.device) -> TilePairs:
        stream = self.seed, streams.DISTORTIONS, self.magnification, share.epoch
        seeds = [(*stream, patient) for patient in share.patients]
        if device.type == "cpu":
            views = torch.from_numpy(augment_pairs(images, seeds))
        else:
            views = augment_pairs_on_device(
                torch.from_numpy(decode_tiles(images)).to(device), seeds
            )
        return TilePairs(views, torch.from_numpy(share.rows).to(device), share.size)
