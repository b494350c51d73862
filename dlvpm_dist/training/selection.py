"""Choosing the epochs and the blend, by the bits that they give in the validation samples."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dlvpm_dist import constants
from dlvpm_dist.data.leftover_confounds import without_leftovers
from dlvpm_dist.maths.agreement import Agreement
from dlvpm_dist.maths.matching import MOST_MATCHED
from dlvpm_dist.training.feed import Feed
from dlvpm_dist.training.learner import Learner, Mix
from dlvpm_dist.training.plan import Plan
from dlvpm_dist.training.worker import Record

# Matching costs the square of its samples on every edge, at every check.
_EDGES_MATCHED_IN_FULL = 3
_CLEAR_STANDARD_ERRORS = 3


class Choice(NamedTuple):
    epochs: int
    mix: Mix
    validation: Record | None = None


class Validator:
    """Scores a learner on the validation samples, just as it would be delivered."""

    def __init__(self, learner: Learner) -> None:
        """Score the learner's start, where it must still be."""
        self.learner, self.plan, self.rows = learner, learner.plan, learner.raw.layout.validation
        self.start: Agreement | None = None
        self.mixes = [Mix(blend) for blend in self.plan.blends]
        self.n_linear = 0
        if self.plan.may_stay_at_start:
            self.start = self._agreement(learner.scores_at_start(self.rows))
            self.n_linear = _leading_that_correlate(self.start)
            if self.plan.may_extend_start and self.n_linear < self.plan.architecture.n_dlvs:
                self.mixes.append(Mix(1, self.n_linear))

    def of_start(self) -> Record | None:
        return None if self.start is None else {"epoch": 0} | self._record(Mix(0), self.start)

    def of_best_mix(self, inputs: Feed, is_last: bool = True) -> Record:
        """Record the best mix. A small cohort's refinement is judged apart, once it is trained."""
        refinement = [Mix(constants.REFINING_SHARE, refined_dlvs=self.n_linear)]
        mixes = self.mixes + refinement * (self.plan.refines and is_last and self.n_linear > 0)
        scores = self.learner.scores_by_mix(inputs, self.rows, mixes)
        agreements = dict(zip(mixes, map(self._agreement, scores), strict=True))
        best = max(self.mixes, key=lambda mix: agreements[mix].bits)
        record = self._record(best, agreements[best])
        if len(mixes) > len(self.mixes):
            record["refinement"] = self._record(mixes[-1], agreements[mixes[-1]])
        return record

    def _record(self, mix: Mix, agreement: Agreement) -> Record:
        record: Record = {**mix._asdict(), "validation": agreement.as_json()}
        if self.start and agreement.edges and agreement.edges == self.start.edges:
            record["gain_error"] = agreement.bits_error(self.start)
        return record

    def _agreement(self, scores: np.ndarray) -> Agreement:
        return agreement_of(self.plan, without_leftovers(scores, self.plan.validation_batches))


def _leading_that_correlate(agreement: Agreement) -> int:
    """The DLVs up to the last that clearly correlates on some edge."""
    errors = np.array(agreement.patients)[:, None] ** -0.5
    is_clear = (agreement.redundancy_free > _CLEAR_STANDARD_ERRORS * errors).any(0)
    return int(np.flatnonzero(is_clear).max(initial=-1)) + 1


def agreement_of(plan: Plan, scores: np.ndarray) -> Agreement:
    views, edges = plan.architecture.views, plan.architecture.edges
    most = int(MOST_MATCHED * min(1, _EDGES_MATCHED_IN_FULL / len(edges)) ** 0.5)
    return Agreement.of(scores, views, edges, most)


def choose(plan: Plan, history: Sequence[Record]) -> Choice:
    """The best trained model, if it clearly beats the closed form, and else the closed form."""
    scored = validated(history)
    start = next((record for record in scored if not record["epoch"]), None)
    trained = [
        record
        for record in scored
        if record["epoch"] and (plan.may_stop_early or record["epoch"] == plan.schedule.epochs)
    ]
    best = max(trained, key=bits_of, default=start)
    if best is None:
        stays = plan.may_stay_at_start and (plan.may_stop_early or not plan.schedule.epochs)
        return Choice(0, Mix(0)) if stays else Choice(plan.schedule.epochs, Mix(max(plan.blends)))
    if start and best is not start and not _is_clear(bits_of(best) - bits_of(start), best):
        # A refinement adds no DLV, and so no copy. It stands unless it is clearly worse.
        refined = trained[-1] | trained[-1].get("refinement", start)
        best = start if _is_clear(bits_of(start) - bits_of(refined), refined) else refined
    return Choice(best["epoch"], Mix(*(best[key] for key in Mix._fields)), best["validation"])


def _is_clear(difference: float, record: Record) -> bool:
    """Whether a difference in bits between this record's model and the start is beyond chance."""
    error = record.get("gain_error", np.inf)
    return bool(difference > constants.STANDARD_ERRORS_TO_WIN * error + constants.BITS_TO_WIN)


def out_of_patience(plan: Plan, history: Sequence[Record]) -> bool:
    scored = [record for record in validated(history) if record["epoch"]]
    if not plan.patience or not scored:
        return False
    return bool(scored[-1]["epoch"] - max(scored, key=bits_of)["epoch"] >= plan.patience)


def validated(history: Sequence[Record]) -> list[Record]:
    return [r for r in history if r.get("validation", {}).get("bits") is not None]


def bits_of(record: Record) -> float:
    return float(record["validation"]["bits"])
