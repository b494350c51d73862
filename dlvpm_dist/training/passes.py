"""Passes over a cohort that change no weights: encoding, pooling moments, and scoring."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from dlvpm_dist.models.batch import Batch
from dlvpm_dist.models.path_model import PathModel
from dlvpm_dist.training.feed import Feed


@torch.no_grad()
def encoded(encode: Callable[[Batch], Tensor], feed: Feed, rows: range) -> list[Batch]:
    """Encode this worker's chunks of the rows, or one empty chunk."""
    chunks = [batch._replace(views=[*encode(batch)]) for _, batch in feed.chunks(rows)]
    return chunks or [(batch := feed.empty())._replace(views=[*encode(batch)])]


@torch.no_grad()
def pooled_grams(model: PathModel, chunks: Sequence[Batch]) -> Tensor:
    """The exact sums over all workers' encoded chunks."""
    first, *rest = chunks
    total = model.head.grams(first.stacked, first.confounds, first.present)
    for batch in rest:
        total += model.head.grams(batch.stacked, batch.confounds, batch.present)
    return model.reducer.sum(total)


@torch.no_grad()
def pooled_scores(model: PathModel, chunks: Sequence[Batch], rows: range) -> np.ndarray:
    """Score all workers' encoded chunks, as [views, rows, dlvs] with NaN for an absent view."""
    own = []
    for batch in chunks:
        outputs = enumerate(batch.stacked)
        scores = torch.stack([model.head.scores(i, each, batch.confounds) for i, each in outputs])
        scores[~batch.presence.T] = torch.nan
        own.append((batch.indices.cpu().numpy(), scores.float().cpu().numpy()))
    pooled = np.empty((len(model.encoders), len(rows), model.head.n_dlvs), np.float32)
    for parts in model.reducer.gather(own):
        for indices, values in parts:
            pooled[:, indices - rows.start] = values
    return pooled
