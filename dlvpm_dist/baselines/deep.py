"""Fitting a deep comparator on our loop: tuned on inner validation, then refitted on everyone."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from dlvpm_dist.baselines.alignment import aligned_scores
from dlvpm_dist.baselines.objectives.base import Comparator
from dlvpm_dist.baselines.problem import Fitted, held_out_bits
from dlvpm_dist.config.job import Settings
from dlvpm_dist.data.cohort import Shards
from dlvpm_dist.data.leftover_confounds import without_leftovers
from dlvpm_dist.data.rows import Rows
from dlvpm_dist.maths.products import quicken_linear_layers
from dlvpm_dist.models.batch import Batch
from dlvpm_dist.training.feed import Feed
from dlvpm_dist.training.loop import Loop, Schedule
from dlvpm_dist.training.sketching import leading_projections
from dlvpm_dist.training.starts import ClosedForm
from dlvpm_dist.training.worker import Worker

_LEARNING_RATE, _DECAY = 0.001, 0.1
_STEPS, _FEWEST_EPOCHS, _MOST_EPOCHS = 6000, 8, 300
_CHECKS, _PATIENCE = 60, 4
_COMPONENTS = 128


@dataclass(frozen=True)
class DeepFit:
    """Picklable. Every worker calls it, and gets the same result with the seconds it took."""

    kind: type[Comparator]
    settings: Settings
    shards: Shards
    validation_batches: np.ndarray
    most_epochs: int | None = None

    def __call__(self, worker: Worker) -> tuple[Fitted, float]:
        started, layout = time.perf_counter(), self.shards.layout
        raw = Feed(self.shards, worker.reducer, worker.device, self.settings.seed, worker.loader)
        feed = self._reduced(raw, layout.inner, layout.training)
        tried = [
            (score, epoch, options)
            for options in self.kind.CANDIDATES
            for score, epoch in self._validated(options, feed)
        ]
        _, epochs, options = max(tried, key=lambda trial: trial[0])
        feed = self._reduced(raw, layout.training, layout.everyone)
        model, loop = self._loop(options, feed)
        for _ in loop.run(feed.epochs(layout.training, self._batch_size, range(epochs)), epochs):
            pass
        scores = _scores(model, feed, layout.everyone, layout.n_training)
        fitted = Fitted(scores, layout.n_training, options | {"epochs": epochs})
        return fitted, time.perf_counter() - started

    @property
    def _batch_size(self) -> int:
        usual = 128 if self.shards.layout.n_training < 10_000 else 512
        return max(usual, 4 * self.settings.model.n_dlvs)

    def _reduced(self, raw: Feed, fitted: range, rows: range) -> Feed:
        """Reduce these rows to the fitted ones' leading components, cleared of the confounds."""
        paths = torch.tensor(ClosedForm.of(self.settings).paths, device=raw.device)
        projections = leading_projections(raw, fitted, paths, self._most_components)

        def reduced(shard: int, batch: Batch) -> Batch:
            each = zip(projections, batch.views, strict=True)
            return batch._replace(views=[project(view, batch.confounds) for project, view in each])

        return raw.mapped(reduced, rows, 4 * sum(p.directions.shape[1] for p in projections))

    @property
    def _most_components(self) -> int:
        return max(_COMPONENTS, 2 * self.settings.model.n_dlvs)

    def _loop(self, options: dict[str, float], feed: Feed) -> tuple[Comparator, Loop]:
        seed, n_dlvs = self.settings.seed, self.settings.model.n_dlvs
        widths = [view.shape[1] for view in feed.empty().views]
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            paths = ClosedForm.of(self.settings).paths
            model = self.kind(widths, paths, n_dlvs, feed.reducer, seed, **options).to(feed.device)
        quicken_linear_layers(model)
        enough = _STEPS * self._batch_size // feed.layout.n_training
        epochs = self.most_epochs or int(np.clip(enough, _FEWEST_EPOCHS, _MOST_EPOCHS))
        schedule = Schedule(epochs, _LEARNING_RATE, _DECAY)
        return model, Loop(model, schedule, feed.reducer, seed, self._batch_size)

    def _validated(self, options: dict[str, float], feed: Feed) -> Iterator[tuple[float, int]]:
        """Validation scores and their epochs, until they stop rising."""
        layout, scores = feed.layout, []
        model, loop = self._loop(options, feed)
        most = loop.schedule.epochs
        if not layout.validation:
            yield 0, most
            return
        for result in loop.run(feed.epochs(layout.inner, self._batch_size, range(most)), most):
            if (most - result.epoch) % math.ceil(most / _CHECKS) == 0:
                everyone = _scores(model, feed, layout.training, layout.n_inner)
                held_out = without_leftovers(everyone[:, layout.n_inner :], self.validation_batches)
                scores.append(held_out_bits(held_out, self.settings))
                yield scores[-1], result.epoch
                if len(scores) - 1 - np.argmax(scores) >= _PATIENCE:
                    return


@torch.no_grad()
def _scores(model: Comparator, feed: Feed, rows: range, n_fitted: int) -> np.ndarray:
    """For `rows` that start at 0, aligned on the first `n_fitted`."""
    model.eval()
    own = []
    for _, batch in feed.chunks(rows):
        tensors = batch.indices, batch.presence, batch.confounds, *model.embed(batch)
        own.append([tensor.cpu().numpy() for tensor in tensors])
    chunks = [chunk for chunks in feed.reducer.gather(own) for chunk in chunks]
    index, present, confounds, *views = map(np.concatenate, zip(*chunks, strict=True))
    embeddings = Rows(index, [*views], present, confounds)[np.argsort(index)]
    return aligned_scores(embeddings, n_fitted, model.paths, feed.shards.confound_mask)
