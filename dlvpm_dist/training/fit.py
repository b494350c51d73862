"""Fitting a path model: choose what to train on the inner split, train it, and score everyone."""

import math
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass

import numpy as np
from threadpoolctl import ThreadpoolController
from torch import Tensor

from dlvpm_dist.errors import some
from dlvpm_dist.maths.path_ridge import LinearStart
from dlvpm_dist.training.checkpoint import Checkpoint
from dlvpm_dist.training.feed import Feed
from dlvpm_dist.training.learner import Learner
from dlvpm_dist.training.loop import DivergedError, Loop
from dlvpm_dist.training.passes import pooled_grams, pooled_scores
from dlvpm_dist.training.plan import Plan
from dlvpm_dist.training.selection import Choice, Validator, agreement_of, choose, out_of_patience
from dlvpm_dist.training.worker import Record, Worker

_CHECKS, _CHECKS_IN_TRIAL = 5, 10


@dataclass(frozen=True)
class Fit:
    weights: dict[str, Tensor]
    scores: np.ndarray  # [views, samples, dlvs], NaN where a sample lacks a view
    starts: list[LinearStart] | None
    history: list[Record]
    choice: Choice
    seconds: float


def fit(plan: Plan, worker: Worker, checkpoint: Checkpoint | None = None) -> Fit:
    """Fit the model that validation chooses on all training samples, and score the cohort.

    Every worker calls this, and gets the same result.
    """
    started, fitting = time.perf_counter(), _Fitting(plan, worker, checkpoint)
    with _numpy_on_one_thread():
        choice = fitting.select()
        learner, scores = fitting.refit(choice)
    weights, seconds = learner.model.cpu().state_dict(), time.perf_counter() - started
    return Fit(weights, scores, learner.starts, fitting.history, choice, seconds)


def select(plan: Plan, worker: Worker, checkpoint: Checkpoint | None = None) -> Choice:
    """Choose the epochs and blend on the inner split, which is all that a trial needs."""
    with _numpy_on_one_thread():
        return _Fitting(plan, worker, checkpoint).select()


def _numpy_on_one_thread() -> AbstractContextManager[None]:
    """Keep NumPy's idle threads from spinning on torch's cores. Its products here are small."""
    return ThreadpoolController().select(prefix="libscipy_openblas").limit(limits=1)


class _Fitting:
    def __init__(self, plan: Plan, worker: Worker, checkpoint: Checkpoint | None) -> None:
        self.plan, self.worker, self.checkpoint = plan, worker, checkpoint
        self.layout = plan.shards.layout
        self.feed = Feed(plan.shards, worker.reducer, worker.device, plan.seed, worker.loader)
        saved = checkpoint.load() if checkpoint else None
        self.history: list[Record]
        self.saved_state, self.history = saved or ({}, [])
        self.saved_phase = self.history[-1]["phase"] if self.history else None
        for record in self.history:
            worker.emit(record)

    def select(self) -> Choice:
        plan = self.plan
        if plan.validates and self.saved_phase != "final":
            validator = Validator(Learner(plan, self.feed, self.layout.inner))
            if not self.history and (start := validator.of_start()):
                self._keep({"phase": "selection"} | start)
            if not out_of_patience(plan, self.history):
                self._train_and_validate(validator)
        return choose(plan, self.history)

    def refit(self, choice: Choice) -> tuple[Learner, np.ndarray]:
        layout = self.layout
        rows = layout.inner if self.plan.spares_validation else layout.training
        learner = Learner(self.plan, self.feed, rows)
        model, is_trained = learner.model, choice.epochs > 0 or not self.plan.may_stay_at_start
        if is_trained:
            inputs = learner.add_networks()
            for loop, record in self._epochs(learner, inputs, "final", choice.epochs):
                # Without validation there would be no curve but the loss.
                if not (self.plan.validates or layout.streaming) and self._is_check(loop.epoch):
                    (scores,) = learner.scores_by_mix(inputs, rows, [choice.mix])
                    record["training"] = agreement_of(self.plan, scores).as_json()
                self._keep(record, loop)
            learner.calibrate(learner.unmixed(inputs, rows), choice.mix)
            del inputs
        training = learner.outputs(rows)
        # The order stays as it is, since it was found on scores that are not overfitted.
        directions = model.head.directions if is_trained else None
        model.head.adopt_in_order(pooled_grams(model, training), directions)
        if collapsed := model.head.collapsed_views():
            names = some(self.plan.architecture.views[view] for view in collapsed)
            raise DivergedError(
                f"The encoder of {names} gives fewer than {model.head.n_dlvs} independent outputs. "
                "Lower n_dlvs, the penalties or the learning rate, or widen the encoder."
            )
        others = learner.outputs(range(rows.stop, layout.n_patients))
        return learner, pooled_scores(model, training + others, layout.everyone)

    def _train_and_validate(self, validator: Validator) -> None:
        plan, learner, epochs = self.plan, validator.learner, self.plan.schedule.epochs
        if not epochs and validator.start:
            return
        inputs = learner.add_networks()
        if not epochs:
            self._keep({"phase": "selection", "epoch": 0} | validator.of_best_mix(inputs))
        for loop, record in self._epochs(learner, inputs, "selection", epochs):
            if plan.patience or self._is_check(loop.epoch):
                record |= validator.of_best_mix(inputs, is_last=loop.epoch == epochs)
            self._keep(record, loop)
            if out_of_patience(plan, self.history):
                return

    def _epochs(
        self, learner: Learner, inputs: Feed, phase: str, until: int
    ) -> Iterator[tuple[Loop, Record]]:
        plan, rows = self.plan, learner.rows
        loop = Loop(learner.model, plan.schedule, self.worker.reducer, plan.seed, plan.batch_size)
        if self.saved_phase == phase:
            loop.restore(self.saved_state)
        batches = inputs.epochs(rows, plan.batch_size, range(loop.epoch, until))
        for result in loop.run(batches, until):
            speed = {"patients_per_second": len(rows) / result.seconds}
            yield loop, {"phase": phase, "epochs": until, **result._asdict(), **speed}

    def _is_check(self, epoch: int) -> bool:
        epochs = self.plan.schedule.epochs
        if self.plan.in_trial:  # Counted from the start, the checks fall on halving's rungs.
            return epoch == epochs or epoch % math.ceil(epochs / _CHECKS_IN_TRIAL) == 0
        return (epochs - epoch) % math.ceil(epochs / _CHECKS) == 0

    def _keep(self, record: Record, loop: Loop | None = None) -> None:
        self.history.append(record)
        if loop:
            self.worker.end_epoch(self.checkpoint, loop.state, self.history)
        else:
            self.worker.emit(record)
