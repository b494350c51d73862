"""The closed form: the encoders' start, the linear baseline, and sparse feature sets."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from dlvpm_dist import constants
from dlvpm_dist.config.job import Settings
from dlvpm_dist.data.cohort import Cohort, Shards
from dlvpm_dist.data.outcomes import GuideColumns, guide_columns
from dlvpm_dist.data.rows import Rows
from dlvpm_dist.errors import UserError
from dlvpm_dist.maths.gram_ridge import gram_ridge
from dlvpm_dist.maths.guides import Guides
from dlvpm_dist.maths.path_ridge import LinearStart, path_ridge, path_ridges, ranks_up_to
from dlvpm_dist.maths.ranks import RankError, dlv_limits
from dlvpm_dist.maths.reducer import Reducer
from dlvpm_dist.models.sketch import Sketch
from dlvpm_dist.training.feed import Feed
from dlvpm_dist.training.sketching import Sketches, sketch_views, sketches_of_components
from dlvpm_dist.training.worker import Worker

_ELIMINATION_ROUNDS = 3


@dataclass(frozen=True)
class ClosedForm:
    """The linear path model of a job, which can be solved on any of its rows."""

    views: list[str]
    paths: np.ndarray  # [views, views]: the edges' weights, symmetric
    n_dlvs: int
    penalty: float | None
    has_confounds: bool
    guides: Guides | None = None

    @classmethod
    def of(cls, settings: Settings) -> ClosedForm:
        views, model = list(settings.views), settings.model
        paths = np.zeros((len(views), len(views)))
        for a, b, weight in settings.paths:
            paths[views.index(a), views.index(b)] = weight
        return cls(views, paths + paths.T, model.n_dlvs, model.shrinkage, bool(settings.confounds))

    @classmethod
    def guided(cls, settings: Settings, cohort: Cohort) -> ClosedForm:
        """Give the closed form that the job's targets guide."""
        training, n_inner = cohort.patients[: cohort.layout.n_training], cohort.layout.n_inner
        columns = guide_columns(settings.targets, cohort.clinical, training, n_inner)
        return cls.of(settings).with_guides(columns)

    def with_guides(self, columns: GuideColumns | None) -> ClosedForm:
        return replace(self, guides=columns and Guides(*map(torch.tensor, columns)))

    def with_penalty(self, penalty: float | None) -> ClosedForm:
        return replace(self, penalty=penalty)

    def solved_exactly(self, rows: Rows, n_components: int = 0) -> list[LinearStart]:
        """Solve on every feature, for rows that are few enough to hold and decompose."""
        with self._naming_the_view():
            views, guides = rows.dense_views, self.guides
            guides = guides and guides._replace(values=guides.values[rows.index.tolist()])
            problem = views, rows.present, rows.confounds, self.paths, self.n_dlvs
            return path_ridge(*problem, self.penalty, guides, n_components)

    def solved_for_each(self, penalties: Sequence[float], rows: Rows) -> list[list[LinearStart]]:
        """Solve exactly, without guides, and well enough to choose among the penalties."""
        with self._naming_the_view():
            problem = rows.dense_views, rows.present, rows.confounds, self.paths, self.n_dlvs
            return list(path_ridges(*problem, penalties))

    def sketches_on(self, starts: Sequence[LinearStart], feed: Feed, rows: range) -> list[Sketch]:
        """Make sketches of the principal components that came with an exact solution."""
        components = [start.components for start in starts if start.components]
        return sketches_of_components(feed, rows, self._paths_on(feed.device), components)

    def sketches(self, feed: Feed, rows: range) -> Sketches:
        guides = self.guides.values.to(feed.device) if self.guides else None
        return sketch_views(feed, rows, self._paths_on(feed.device), self.n_dlvs, guides)

    def solved_from(self, sketches: Sketches) -> list[LinearStart]:
        """Solve on the sketches, from their sums alone."""
        views, grams = sketches
        with self._naming_the_view():
            solutions = gram_ridge(
                grams,
                [sketch.projection.directions.shape[1] for sketch in views],
                [sketch.samples for sketch in views],
                [sketch.squared_length for sketch in views],
                self._paths_on(grams.device),
                self.n_dlvs,
                self.penalty,
                self.guides and self.guides.to(grams.device),
            )
        return [
            LinearStart(
                sketch.projection.centring.mean.cpu().numpy(),
                (sketch.projection.directions @ weights.float()).cpu().numpy(),
                penalty,
            )
            for sketch, (weights, penalty) in zip(views, solutions, strict=True)
        ]

    def solved_on_workers(self, shards: Shards, worker: Worker) -> list[LinearStart]:
        """Solve on all training samples. Every worker calls this, and gets the same result."""
        feed = Feed(shards, worker.reducer, worker.device, 0, worker.loader)
        return self.solved_from(self.sketches(feed, shards.layout.training))

    def solved_for_trials(self, cohort: Cohort, device: torch.device) -> bytes:
        """Solve and sketch the inner samples, in a form that `received` puts on any device."""
        layout = cohort.layout
        self.limits(cohort.sample)
        sketches = self.sketches(Feed(cohort.shards, Reducer(), device, 0), layout.inner)
        if is_solved_exactly(cohort):
            starts = self.solved_exactly(
                cohort.sample.before(layout.n_inner), constants.REFINING_COMPONENTS
            )
        else:
            starts = self.solved_from(sketches)
        torch.save((starts, sketches), content := io.BytesIO())
        return content.getvalue()

    @staticmethod
    def received(content: bytes, device: torch.device) -> tuple[list[LinearStart], Sketches]:
        """Unpack what this job's own `solved_for_trials` sent. It never lies in a file."""
        return torch.load(io.BytesIO(content), device, weights_only=False)

    def limits(self, rows: Rows) -> list[int]:
        """Count the DLVs that each view can have, and refuse more than any edge can carry."""
        with self._naming_the_view():
            ranks = ranks_up_to(self.n_dlvs, rows.views, rows.present, rows.confounds)
            return dlv_limits(ranks, self.paths, self.n_dlvs)

    def _paths_on(self, device: torch.device) -> Tensor:
        return torch.tensor(self.paths, device=device)

    @contextmanager
    def _naming_the_view(self) -> Iterator[None]:
        try:
            yield
        except RankError as error:
            after = " once the confounds are removed" if self.has_confounds else ""
            raise UserError(
                f"View '{self.views[error.view]}' has only {error.rank} independent directions in "
                f"the training samples{after}, too few for {self.n_dlvs} DLVs. Lower n_dlvs."
            ) from None


def is_solved_exactly(cohort: Cohort) -> bool:
    """Say whether the cohort is small enough. Its sample then holds all its training rows."""
    return cohort.layout.n_training <= constants.MOST_SOLVED_EXACTLY


def select_features(
    settings: Settings, sample: Rows, guides: GuideColumns | None
) -> dict[str, np.ndarray]:
    """Choose the columns of views with `sparsity`, by recursive elimination of weak weights."""
    sparsity, whole = [view.sparsity for view in settings.views.values()], sample.dense_views
    closed_form = ClosedForm.of(settings).with_guides(guides)
    kept = [np.arange(view.shape[1]) for view in whole]
    for turn in range(1, _ELIMINATION_ROUNDS + 1):
        views = [view.take(columns, 1) for view, columns in zip(whole, kept, strict=True)]
        for i, start in enumerate(closed_form.solved_exactly(replace(sample, views=[*views]))):
            share = (1 - sparsity[i]) ** (turn / _ELIMINATION_ROUNDS)
            count = max(round(share * whole[i].shape[1]), settings.model.n_dlvs)
            weights = start.weights * views[i][sample.present[:, i]].std(0)[:, None]
            # Each DLV has an equal say, so that a weak one keeps its features too.
            strength = np.linalg.norm(weights / np.linalg.norm(weights, axis=0).clip(1e-30), axis=1)
            kept[i] = kept[i][np.sort(np.argsort(-strength, kind="stable")[:count])]
    return {name: kept[i] for i, name in enumerate(settings.views) if sparsity[i]}
