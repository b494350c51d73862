"""The cross-validation stage: every sample is scored by a model that never saw them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import safetensors.numpy

from dlvpm_dist import storage
from dlvpm_dist.analysis.finished_run import OUT_OF_FOLD, FinishedRun
from dlvpm_dist.compute import Compute
from dlvpm_dist.config.cohort import CrossValidation
from dlvpm_dist.config.job import BaseJob
from dlvpm_dist.console.messages import now_doing, say
from dlvpm_dist.console.results import show_cross_validation
from dlvpm_dist.data.cohort import Cohort
from dlvpm_dist.data.leftover_confounds import without_leftovers
from dlvpm_dist.data.matrix import RawCohort
from dlvpm_dist.data.score_table import frames_by_view, score_table, write_parquet
from dlvpm_dist.data.splits import Partition, folds
from dlvpm_dist.errors import UserError, naming
from dlvpm_dist.maths.agreement import Agreement
from dlvpm_dist.maths.folds import Matching, interval, match_dlvs
from dlvpm_dist.pipeline.prepare import is_small, prepare_partition
from dlvpm_dist.runs.folder import Draft
from dlvpm_dist.tracking.names import cross_validation_metrics
from dlvpm_dist.tracking.tracker import Tracker

SUMMARY = "cross_validation/summary.json"


@dataclass(frozen=True)
class _Fold:
    repeat: int
    number: int
    partition: Partition
    location: str
    """Where its result waits until all folds are done."""

    def __str__(self) -> str:
        return f"fold {self.number} of repeat {self.repeat}"

    def load(self) -> tuple[np.ndarray, Matching]:
        """Its test scores [views, samples, dlvs], in the order of its own DLVs."""
        saved = safetensors.numpy.load(storage.read_bytes(self.location))
        return saved["scores"], Matching(saved["order"], saved["correlations"])


def cross_validate(
    run: FinishedRun, read: Callable[[], RawCohort], compute: Compute, tracker: Tracker
) -> None:
    job, folder, plan = run.job, run.folder, run.job.cross_validation
    if plan is None:
        folder.drop("cross_validate")
        return
    now_doing("Cross-validating")

    def build(draft: Draft) -> None:
        every = [
            _Fold(r + 1, k + 1, partition, draft.scratch(f"{r}-{k}.safetensors"))
            for r, k, partition in check_folds(run)
        ]
        waiting = [fold for fold in every if not storage.exists(fold.location)]
        say(f"\nCross-validation: {len(every)} fits, of which {len(every) - len(waiting)} are done")
        main = run.stacked(range(run.cohort.layout.n_adjusted))
        rows = pd.Index(run.cohort.patients).get_indexer
        fits = _fit_folds(read(), job, waiting, compute, draft.scratch("cohort")) if waiting else []
        for fold, (training, test) in zip(waiting, fits, strict=True):
            matching = match_dlvs(training, main[:, rows(fold.partition.training)])
            saved = {k: v.copy("C") for k, v in {"scores": test, **matching._asdict()}.items()}
            storage.write_bytes(fold.location, safetensors.numpy.save(saved))
            say(f"Fitted {fold}")
        write_parquet(draft.location(OUT_OF_FOLD), _out_of_fold(every, list(job.views)))
        storage.write_json(draft.location(SUMMARY), _summary(every, job, plan, run.cohort))

    if folder.ensure("cross_validate", plan, build, ["scores.parquet"]):
        tracker.metrics(cross_validation_metrics(run.read_json(SUMMARY)))
    show_cross_validation(run.read_json(SUMMARY))


def check_folds(run: FinishedRun) -> list[tuple[int, int, Partition]]:
    """Draw the job's folds, with their repeats and numbers, or refuse if they are too small."""
    job, cohort = run.job, run.cohort
    if (plan := job.cross_validation) is None:
        return []
    if len(cohort.patients) / plan.folds < job.model.n_dlvs + 2:
        raise UserError(
            f"{plan.folds} folds of {len(cohort.patients):,} samples are too small to test "
            f"{job.model.n_dlvs} DLVs. Lower cross_validation.folds or model.n_dlvs."
        )
    judged = cohort.patients[: cohort.layout.n_adjusted]
    return list(folds(judged, cohort.clinical, job.split, plan, job.seed, cohort.families))


def _fit_folds(
    raw: RawCohort, job: BaseJob, waiting: Sequence[_Fold], compute: Compute, shards: str
) -> Iterable[tuple[np.ndarray, ...]]:
    if not (compute.workers and is_small(raw, job)):
        return (_fit_fold(raw, fold, job, compute, shards) for fold in waiting)
    # A small fit takes less time than Ray Train takes to start, so each has one worker.
    fit = partial(compute.submit, _fit_fold_alone, compute.share(raw), on_device=True)
    fits = [fit(fold, job, compute.device) for fold in waiting]
    return (result() for result in fits)


def _fit_fold_alone(
    raw: RawCohort, fold: _Fold, job: BaseJob, device: str
) -> tuple[np.ndarray, ...]:
    return _fit_fold(raw, fold, job, Compute(0, device), "")


def _fit_fold(
    raw: RawCohort, fold: _Fold, job: BaseJob, compute: Compute, shards: str
) -> tuple[np.ndarray, ...]:
    """Preprocess and fit afresh, and give the training and the test scores."""
    from dlvpm_dist.training.plan import plan_fit

    partition = fold.partition
    if shards:
        storage.remove(shards)
    with naming(f"In cross-validation, {fold}"):
        cohort = prepare_partition(raw, partition, job, shards, compute.map)
        scores = compute.fit(plan_fit(job, cohort)).scores
    rows = pd.Index(cohort.patients).get_indexer
    return scores[:, rows(partition.training)], scores[:, rows(partition.test)]


def _out_of_fold(every: Sequence[_Fold], views: Sequence[str]) -> pd.DataFrame:
    tables = []
    for fold in every:
        scores, matching = fold.load()
        frames = frames_by_view(matching.apply(scores), views, fold.partition.test)
        table = score_table({view: f for view, f in frames.items() if len(f)}, "test")
        table.insert(3, "repeat", fold.repeat)
        table.insert(4, "fold", fold.number)
        tables.append(table)
    return pd.concat(tables, ignore_index=True)


def _summary(
    every: Sequence[_Fold], job: BaseJob, plan: CrossValidation, cohort: Cohort
) -> dict[str, Any]:
    scores, stability = [], []
    by_edge: dict[Any, list[np.ndarray]] = {edge: [] for edge in job.paths}
    for fold in every:
        test, matching = fold.load()
        batches = cohort.batches_of(fold.partition.test, fold.partition.training)
        agreement = Agreement.of(without_leftovers(test, batches), list(job.views), job.paths)
        scores += [agreement] if agreement.edges else []
        stability.append(np.abs(matching.correlations))
        for edge, correlations in zip(agreement.edges, agreement.correlations, strict=True):
            by_edge[edge].append(correlations[matching.order])
    if len(scores) < 2:
        raise UserError(
            f"Fewer than two folds have {job.model.n_dlvs + 2} test samples with linked views. "
            "Lower cross_validation.folds or model.n_dlvs."
        )

    def bounds(values: Sequence[Any]) -> dict[str, Any]:
        found = interval(np.array(values), plan.folds)
        return {
            name: bound.tolist() for name, bound in zip(("mean", "low", "high"), found, strict=True)
        }

    return {
        "folds": plan.folds,
        "repeats": plan.repeats,
        "score": bounds([agreement.score for agreement in scores]),
        "bits": np.mean([agreement.bits for agreement in scores]),
        "foscttm": np.mean([agreement.foscttm for agreement in scores]),
        "edges": [
            {"views": [edge.a, edge.b], **bounds(values), "fits": len(values)}
            for edge, values in by_edge.items()
            if len(values) > 1
        ],
        "stability": np.mean(stability, axis=0).tolist(),
        "tuned_once": job.tune is not None,
    }
