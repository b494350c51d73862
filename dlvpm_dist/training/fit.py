"""Fitting a path model: choose where to stop, train, calibrate, and score everyone."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from torch import Tensor

from dlvpm_dist.errors import some
from dlvpm_dist.maths.agreement import Agreement
from dlvpm_dist.models.path_model import PathModel
from dlvpm_dist.training.checkpoint import Checkpoint
from dlvpm_dist.training.feed import Feed
from dlvpm_dist.training.loop import DivergedError, Loop
from dlvpm_dist.training.passes import pooled_grams, pooled_scores
from dlvpm_dist.training.plan import Plan
from dlvpm_dist.training.selection import Choice, choose, out_of_patience
from dlvpm_dist.training.worker import Record, Worker

_POINTS_ON_CURVE = 10


@dataclass(frozen=True)
class Fit:
    weights: dict[str, Tensor]
    scores: np.ndarray  # [views, patients, dlvs], NaN where a patient lacks a view
    history: list[Record]
    choice: Choice
    seconds: float


def fit(plan: Plan, worker: Worker, checkpoint: Checkpoint | None = None) -> Fit:
    """Every worker calls this, and gets the same result."""
    return _Fitting(plan, worker, checkpoint).run()


class _Fitting:
    def __init__(self, plan: Plan, worker: Worker, checkpoint: Checkpoint | None) -> None:
        self.plan, self.worker, self.checkpoint = plan, worker, checkpoint
        self.started = time.perf_counter()
        self.layout = plan.shards.layout
        self.feed = Feed(plan.shards, worker.reducer, worker.device, plan.seed, worker.loader)
        saved = checkpoint.load() if checkpoint else None
        self.history: list[Record]
        self.saved_state, self.history = saved or ({}, [])
        self.saved_phase = self.history[-1]["phase"] if self.history else None
        for record in self.history:
            worker.emit(record)

    def run(self) -> Fit:
        if self.plan.validates and self.saved_phase != "final":
            self._select()
        choice = choose(self.plan, self.history)
        loop, model = self._loop("final")
        for record in self._epochs(loop, "final", self.layout.training, choice.epochs):
            if self._on_curve(loop.epoch, choice.epochs):
                if self.plan.in_trial:
                    record["held_out"] = self._agreement(model, self.layout.test)
                elif not self.layout.streaming:  # There it would cost as much as an epoch.
                    record["training"] = self._agreement(model, self.layout.training)
            self._keep(record, loop)

        model.blend(choice.blend)
        grams = pooled_grams(model, self.feed, self.layout.training)
        if self.plan.starts and (choice.blend < 1 or not choice.epochs):
            # The start's order comes from leave-one-out scores. Training correlations are all
            # near 1 in a wide cohort, and would often put a weak DLV first.
            model.head.adopt(grams)
        else:
            model.head.calibrate(grams)
        if collapsed := model.head.collapsed_views():
            names = some(self.plan.architecture.views[view] for view in collapsed)
            raise DivergedError(
                f"The encoder of {names} gives fewer than {model.head.n_dlvs} independent outputs. "
                "Lower n_dlvs, the penalties or the learning rate, or widen the encoder."
            )
        scores = pooled_scores(model, self.feed, self.layout.everyone)
        return Fit(
            model.cpu().state_dict(),
            scores,
            self.history,
            choice,
            time.perf_counter() - self.started,
        )

    def _select(self) -> None:
        plan = self.plan
        loop, model = self._loop("selection")
        if not loop.epoch and plan.inner_starts:
            self._validate_exactly(model, 0, plan.blends[0])
        if not out_of_patience(plan, self.history):
            for record in self._epochs(loop, "selection", self.layout.inner, plan.schedule.epochs):
                if plan.patience or self._on_curve(loop.epoch, plan.schedule.epochs):
                    record["validation"] = self._agreement(model, self.layout.validation)
                    # With a blend fixed by the job, the unblended curve still picks the epoch.
                    record["blend"] = 1 if 1 in plan.blends else plan.blends[0]
                self._keep(record, loop)
                if out_of_patience(plan, self.history):
                    break
        for blend in plan.blends:
            if blend != 1:
                self._validate_exactly(model, loop.epoch, blend)

    def _loop(self, phase: str) -> tuple[Loop, PathModel]:
        plan, worker = self.plan, self.worker
        model = plan.model(worker.reducer, inner=phase == "selection").to(worker.device)
        loop = Loop(model, plan.schedule, worker.reducer, plan.seed)
        if self.saved_phase == phase:
            loop.restore(self.saved_state)
        return loop, model

    def _epochs(self, loop: Loop, phase: str, rows: range, until: int) -> Iterator[Record]:
        for result in loop.run(partial(self.feed.batches, rows, self.plan.batch_size), until):
            rate = len(rows) / result.seconds
            yield {"phase": phase, "epochs": until, **result._asdict(), "patients_per_second": rate}

    def _validate_exactly(self, model: PathModel, epoch: int, blend: float) -> None:
        model.blend(blend)
        model.head.adopt(pooled_grams(model, self.feed, self.layout.inner))
        validation = self._agreement(model, self.layout.validation)
        model.blend(1)
        self._keep({"phase": "selection", "epoch": epoch, "blend": blend, "validation": validation})

    def _agreement(self, model: PathModel, rows: range) -> Record:
        model.head.freeze()
        scores, architecture = pooled_scores(model, self.feed, rows), self.plan.architecture
        return Agreement.of(scores, architecture.views, architecture.edges).as_json()

    def _keep(self, record: Record, loop: Loop | None = None) -> None:
        self.history.append(record)
        if loop and self.checkpoint and self.worker.reducer.rank == 0:
            self.checkpoint.save_if_due(loop.state, self.history)
        self.worker.emit(record)

    @staticmethod
    def _on_curve(epoch: int, epochs: int) -> bool:
        return (epochs - epoch) % -(-epochs // _POINTS_ON_CURVE) == 0
