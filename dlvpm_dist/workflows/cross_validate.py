"""The cross-validation stage: every sample is scored by a model that never saw them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import safetensors.numpy

from dlvpm_dist import storage
from dlvpm_dist.config.cohort import CrossValidation
from dlvpm_dist.config.job import Job
from dlvpm_dist.data.cohort import Cohort
from dlvpm_dist.data.leftover_confounds import without_leftovers
from dlvpm_dist.data.matrix import RawCohort
from dlvpm_dist.data.score_table import (
    dlv_names,
    frames_by_view,
    read_parquet,
    score_table,
    write_parquet,
)
from dlvpm_dist.data.splits import Division, folds
from dlvpm_dist.errors import UserError
from dlvpm_dist.maths.agreement import Agreement
from dlvpm_dist.maths.folds import Matching, interval, match_dlvs
from dlvpm_dist.training.plan import plan_fit
from dlvpm_dist.tuning.space import job_with
from dlvpm_dist.workflows.compute import Compute
from dlvpm_dist.workflows.fingerprints import fingerprint
from dlvpm_dist.workflows.prepare import is_small, prepare_division, read_and_divide
from dlvpm_dist.workflows.session import Session
from dlvpm_dist.workflows.terminal import say, show_table
from dlvpm_dist.workflows.train import fit_on

_FOLDER = "cross_validation"
_MOST_DLVS_SHOWN = 5
# Folds that run side by side are each sent the raw cohort.
_MOST_BYTES_SENT = 2**30
_BOUNDS = ("mean", "low", "high")


@dataclass(frozen=True)
class _Fold:
    repeat: int
    number: int
    division: Division
    location: str
    """Where its result waits until all folds are done."""

    def __str__(self) -> str:
        return f"fold {self.number} of repeat {self.repeat}"

    def load(self) -> tuple[np.ndarray, Matching]:
        """Its test scores [views, samples, dlvs], in the order of its own DLVs."""
        saved = safetensors.numpy.load(storage.read_bytes(self.location))
        return saved["scores"], Matching(saved["order"], saved["correlations"])


def cross_validate(session: Session) -> None:
    run, plan = session.run, session.job.cross_validation
    if plan is None:
        return
    key = fingerprint(session.model_key, plan)
    location = run.location(_FOLDER, "summary.json")
    if not (run.is_done("cross_validate", key) and storage.exists(location)):
        with run.stage("cross_validate", key, [_FOLDER], made_from=["train"]):
            storage.write_json(location, _cross_validate(session, plan))
        storage.remove(run.location(_FOLDER, "folds"))
        session.tracker.metrics(session.name, _metrics(storage.read_json(location)))
    _show(storage.read_json(location))


def _cross_validate(session: Session, plan: CrossValidation) -> dict[str, Any]:
    job, run, cohort = session.job, session.run, session.cohort
    if len(cohort.patients) / plan.folds < job.model.n_dlvs + 2:
        raise UserError(
            f"{plan.folds} folds of {len(cohort.patients):,} samples are too small to test "
            f"{job.model.n_dlvs} DLVs. Lower cross_validation.folds or model.n_dlvs."
        )
    judged = cohort.patients[: cohort.layout.n_adjusted]
    every = [
        _Fold(r + 1, k + 1, division, run.location(_FOLDER, "folds", f"{r}-{k}.safetensors"))
        for r, k, division in folds(judged, cohort.clinical, job.split, plan, job.seed)
    ]
    waiting = [fold for fold in every if not storage.exists(fold.location)]
    say(f"\nCross-validation: {len(every)} fits, of which {len(every) - len(waiting)} are done")
    main = read_parquet(run.location("scores.parquet")).set_index("sample")
    by_view = [main.loc[main["view"] == view, dlv_names(job.model.n_dlvs)] for view in job.views]
    for fold, (training, test) in zip(waiting, _fit_folds(session, waiting), strict=True):
        reference = np.stack([frame.reindex(fold.division.training) for frame in by_view])
        saved = {"scores": test, **match_dlvs(training, reference)._asdict()}
        saved = {name: np.ascontiguousarray(array) for name, array in saved.items()}
        storage.write_bytes(fold.location, safetensors.numpy.save(saved))
        say(f"Fitted {fold}")
    write_parquet(run.location(_FOLDER, "scores.parquet"), _out_of_fold(every, list(job.views)))
    return _summary(every, job, plan, cohort)


def _fit_folds(session: Session, waiting: Sequence[_Fold]) -> Iterable[tuple[np.ndarray, ...]]:
    if not waiting:
        return []
    raw, compute = read_and_divide(session.job)[0], session.compute
    job = job_with(session.job, session.tuned) if session.tuned else session.job
    size = 4 * len(waiting) * sum(np.prod(matrix.shape) for matrix in raw.views.values())
    if compute.workers and not compute.use_gpu and is_small(raw, job) and size <= _MOST_BYTES_SENT:
        # A small fit takes less time than Ray Train takes to start.
        return compute.map([partial(_fit_fold, raw, fold, job) for fold in waiting])
    shards = None if is_small(raw, job) else session.run.location(_FOLDER, "folds", "cohort")
    return (_fit_fold(raw, fold, job, compute, shards) for fold in waiting)


def _fit_fold(
    raw: RawCohort, fold: _Fold, job: Job, compute: Compute | None = None, shards: str | None = None
) -> tuple[np.ndarray, ...]:
    """Preprocesses and fits afresh. Gives the training and the test scores."""
    compute, division = compute or Compute(0, "cpu"), fold.division
    try:
        if shards:
            storage.remove(shards)
            cohort = prepare_division(raw, division, job, shards, compute.map)
        else:
            cohort = prepare_division(raw, division, job)
        scores = fit_on(compute, plan_fit(job, cohort)).scores
    except UserError as error:
        raise UserError(f"In cross-validation, {fold}: {error}") from None
    places = pd.Index(cohort.patients).get_indexer
    return scores[:, places(division.training)], scores[:, places(division.test)]


def _out_of_fold(every: Sequence[_Fold], views: Sequence[str]) -> pd.DataFrame:
    tables = []
    for fold in every:
        scores, matching = fold.load()
        frames = frames_by_view(matching.apply(scores), views, fold.division.test)
        table = score_table({view: f for view, f in frames.items() if len(f)}, "test")
        table.insert(3, "repeat", fold.repeat)
        table.insert(4, "fold", fold.number)
        tables.append(table)
    return pd.concat(tables, ignore_index=True)


def _summary(
    every: Sequence[_Fold], job: Job, plan: CrossValidation, cohort: Cohort
) -> dict[str, Any]:
    scores, stability = [], []
    by_edge: dict[Any, list[np.ndarray]] = {edge: [] for edge in job.paths}
    for fold in every:
        test, matching = fold.load()
        batches = cohort.confounds.batches(
            cohort.clinical, fold.division.test, fold.division.training
        )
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
        return {name: bound.tolist() for name, bound in zip(_BOUNDS, found, strict=True)}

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


def _metrics(summary: Mapping[str, Any]) -> dict[str, float]:
    metrics = {f"cross_validation/score_{name}": summary["score"][name] for name in _BOUNDS}
    metrics |= {f"cross_validation/{name}": summary[name] for name in ("bits", "foscttm")}
    for edge in summary["edges"]:
        for n, mean in enumerate(edge["mean"][:_MOST_DLVS_SHOWN], 1):
            metrics[f"cross_validation {' - '.join(edge['views'])}/dlv{n}"] = mean
    return metrics


def _show(summary: Mapping[str, Any]) -> None:
    stability = summary["stability"][:_MOST_DLVS_SHOWN]
    cell = "{:.3f} ({:.2f} to {:.2f})".format
    rows = [
        [" - ".join(edge["views"])]
        + [cell(*(edge[name][n] for name in _BOUNDS)) for n in range(len(stability))]
        for edge in summary["edges"]
    ]
    rows.append(["likeness to the main model", *(f"{value:.3f}" for value in stability)])
    fits = f"{summary['folds']} folds x {summary['repeats']}"
    say(f"\nCross-validated correlations ({fits}), with 95% intervals")
    show_table(["edge", *dlv_names(len(stability))], rows)
    say(f"Cross-validated score: {cell(*(summary['score'][name] for name in _BOUNDS))}")
    if "bits" in summary:
        say(f"Within a fold: {summary['bits']:.2f} bits, FOSCTTM {summary['foscttm']:.4f}")
    if summary["tuned_once"]:
        say("The settings were tuned once, on samples that the folds test: this may flatter them.")
