"""The train stage: fit the path model, and write it with its scores and metrics."""

import time
from dataclasses import replace
from typing import Any

import safetensors.numpy

from dlvpm_dist import storage
from dlvpm_dist.analysis.finished_run import LINEAR_START
from dlvpm_dist.compute import Compute
from dlvpm_dist.config.job import BaseJob
from dlvpm_dist.console.messages import now_doing, say
from dlvpm_dist.console.progress import epoch_progress
from dlvpm_dist.console.results import show_metrics
from dlvpm_dist.data.cohort import Cohort
from dlvpm_dist.data.leftover_confounds import without_leftovers
from dlvpm_dist.data.score_table import write_parquet
from dlvpm_dist.inference.bundle import Bundle
from dlvpm_dist.maths.agreement import Agreement
from dlvpm_dist.runs.folder import Draft, RunFolder
from dlvpm_dist.tracking.names import agreement_metrics, record_metrics
from dlvpm_dist.tracking.tracker import MAIN, Tracker
from dlvpm_dist.training.checkpoint import Checkpoint
from dlvpm_dist.training.fit import Fit
from dlvpm_dist.training.plan import Plan, plan_fit
from dlvpm_dist.training.starts import is_solved_exactly
from dlvpm_dist.training.worker import Record
from dlvpm_dist.tuning.space import MODEL_READS


def train(
    job: BaseJob,
    tuned: dict[str, Any],
    cohort: Cohort,
    embedders: dict[str, str],
    folder: RunFolder,
    key: str,
    compute: Compute,
    tracker: Tracker,
    again: bool,
) -> None:
    """Fit and store the model. `tuned` names those of the job's keys that its sweep chose."""
    now_doing("Fitting the model")
    logged_run = "refit" if tuned else MAIN

    def build(draft: Draft) -> None:
        tracker.open()
        if tuned:
            tracker.start(logged_run, "refit of the best trial")
            tracker.describe(tuned, {}, logged_run)
        started, plan = time.perf_counter(), _planned(job, cohort, compute)
        planning_seconds = time.perf_counter() - started
        checkpoint = Checkpoint(draft.scratch("checkpoint"), job.train.checkpoint_seconds)
        if checkpoint.load():
            say("Resuming from the last checkpoint.")

        def on_record(record: Record) -> None:
            show(record)
            tracker.metrics(record_metrics(record), record["epoch"], logged_run)

        with epoch_progress() as show:
            result = compute.fit(plan, on_record, checkpoint)
        metrics = metrics_of(result, plan, cohort)
        metrics["fit_seconds"] = planning_seconds + result.seconds
        bundle = Bundle.of(plan, result, cohort, job)
        replace(bundle, embedders=embedders).save(draft.location("model"))
        if result.starts and job.model.shrinkage is None:  # The report need not solve it again.
            weights = (start.weights.copy("C") for start in result.starts)
            content = safetensors.numpy.save(dict(zip(cohort.views, weights, strict=True)))
            storage.write_bytes(draft.location(LINEAR_START), content)
        write_parquet(draft.location("scores.parquet"), cohort.score_table(result.scores))
        storage.write_json(draft.location("history.json"), result.history)
        storage.write_json(draft.location("metrics.json"), metrics)
        for split in metrics.keys() & {"training", "validation", "test"}:
            final = agreement_metrics(split, metrics[split])
            for name in {logged_run, MAIN}:  # One step on, so that this model ends the curves.
                tracker.metrics(final, plan.schedule.epochs + 1, name)
        tracker.describe({f"chosen.{k}": v for k, v in metrics["chosen"].items()}, {})
        if tuned:
            tracker.end(logged_run)

    def log_model() -> None:
        files = {file: folder.stages["train"].files[file] for file in folder.files("model")}
        dlvs = range(1, job.model.n_dlvs + 1)
        tracker.model(files, [f"{view}:dlv{n}" for view in cohort.views for n in dlvs])

    if folder.ensure("train", key, build, MODEL_READS, again):
        folder.after_publishing(log_model)
    else:
        say("The model is already trained.")
    show_metrics(storage.read_json(folder.location("metrics.json")))


def _planned(job: BaseJob, cohort: Cohort, compute: Compute) -> Plan:
    """Plan the fit. A small cohort's closed form is solved then, which is no work for a head."""
    if not (compute.is_remote and is_solved_exactly(cohort)):
        return plan_fit(job, cohort)
    return compute.submit(plan_fit, job, replace(cohort, shards=compute.sendable(cohort.shards)))()


def metrics_of(result: Fit, plan: Plan, cohort: Cohort) -> dict[str, Any]:
    """Give the content of metrics.json."""
    layout, architecture = cohort.layout, plan.architecture
    test = result.scores[:, layout.test.start : layout.test.stop]
    splits = {
        "training": result.scores[:, : layout.n_training],
        "test": without_leftovers(test, cohort.batches(layout.test)),
    }
    metrics = {
        split: Agreement.of(scores, architecture.views, architecture.edges).as_json()
        for split, scores in splits.items()
    }
    if result.choice.validation:
        metrics["validation"] = result.choice.validation
    chosen: dict[str, Any] = {
        "epochs": result.choice.epochs,
        **result.choice.mix._asdict(),
        "batch_size": plan.batch_size,
        "learning_rate": plan.schedule.learning_rate,
        "objective": architecture.objective,
    }
    if result.starts:
        penalties = (start.penalty for start in result.starts)
        chosen["shrinkage"] = dict(zip(architecture.views, penalties, strict=True))
    return metrics | {"chosen": chosen, "linear_training_patients": layout.n_training}
