"""Passes over a cohort that change no weights: pooling moments, and scoring."""

import numpy as np
import torch
from torch import Tensor

from dlvpm_dist.models.batch import Batch
from dlvpm_dist.models.path_model import PathModel
from dlvpm_dist.training.feed import Feed


@torch.no_grad()
def pooled_grams(model: PathModel, feed: Feed, rows: range) -> Tensor:
    """The exact sums over all workers' rows, without dropout or noise."""
    model.eval()
    nobody = Batch.of(feed.layout.zeros(0), feed.layout.complete, feed.device)
    zeros = torch.zeros(len(model.encoders), 0, model.head.n_dlvs, device=feed.device)
    total = model.head.grams(zeros, nobody.confounds, nobody.present)
    for batch in feed.chunks(rows):
        total += model.head.grams(model.outputs(batch), batch.confounds, batch.present)
    return model.reducer.sum(total)


@torch.no_grad()
def pooled_scores(model: PathModel, feed: Feed, rows: range) -> np.ndarray:
    """[views, rows, dlvs] from all workers, with NaN where a patient lacks a view."""
    model.eval()
    own = []
    for batch in feed.chunks(rows):
        outputs = enumerate(model.outputs(batch))
        scores = torch.stack([model.head.scores(i, each, batch.confounds) for i, each in outputs])
        if batch.present is not None:
            scores[~batch.present.T] = torch.nan
        own.append((batch.places.cpu().numpy(), scores.float().cpu().numpy()))
    pooled = np.empty((len(model.encoders), len(rows), model.head.n_dlvs), np.float32)
    for chunks in model.reducer.gather(own):
        for places, values in chunks:
            pooled[:, places - rows.start] = values
    return pooled
