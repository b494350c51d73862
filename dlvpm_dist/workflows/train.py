"""The train stage: fit the path model, and write it with its scores and metrics."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd
import safetensors.numpy

from dlvpm_dist import storage
from dlvpm_dist.bundle import Bundle
from dlvpm_dist.data.cohort import Cohort
from dlvpm_dist.data.leftover_confounds import without_leftovers
from dlvpm_dist.data.score_table import frames_by_view, score_table, write_parquet
from dlvpm_dist.maths.agreement import Agreement
from dlvpm_dist.tracking.names import agreement_metrics, record_metrics
from dlvpm_dist.training.checkpoint import Checkpoint
from dlvpm_dist.training.fit import Fit, fit
from dlvpm_dist.training.plan import Plan, plan_fit
from dlvpm_dist.training.worker import Record
from dlvpm_dist.tuning.space import job_with
from dlvpm_dist.workflows.compute import Compute
from dlvpm_dist.workflows.finished_run import LINEAR_START
from dlvpm_dist.workflows.histology_inputs import keep_embedders
from dlvpm_dist.workflows.session import Session
from dlvpm_dist.workflows.terminal import epoch_progress, say, show_metrics

_OUTPUTS = ["model", "scores.parquet", "metrics.json", "history.json"]


def train(session: Session) -> None:
    run = session.run
    if run.is_done("train", session.model_key):
        say("The model is already trained.")
    else:
        _train(session)
    show_metrics(storage.read_json(run.location("metrics.json")))


def fit_on(
    compute: Compute,
    plan: Plan,
    on_record: Callable[[Record], None] = lambda record: None,
    checkpoint: Checkpoint | None = None,
) -> Fit:
    plan = replace(plan, shards=compute.sendable(plan.shards))
    return compute.train(partial(fit, plan, checkpoint=checkpoint), on_record)


def metrics_of(result: Fit, plan: Plan, cohort: Cohort) -> dict[str, Any]:
    """The content of metrics.json."""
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
        chosen["shrinkage"] = dict(
            zip(architecture.views, (s.penalty for s in result.starts), strict=True)
        )
    return metrics | {"chosen": chosen, "linear_training_patients": layout.n_training}


def _train(session: Session) -> None:
    run, cohort, tracker = session.run, session.cohort, session.tracker
    job, name = session.job, session.name
    if session.tuned:
        job, name = job_with(job, session.tuned), f"{name}/refit"
        tracker.start(name, session.name, "refit of the best trial")
        tracker.describe(name, session.tuned, {})
    started = time.perf_counter()
    plan = plan_fit(job, cohort)
    planning_seconds = time.perf_counter() - started
    location = run.location(".checkpoints", "path_model.safetensors")
    checkpoint = Checkpoint(location, session.model_key, job.train.checkpoint_seconds)
    start_is_baseline = plan.uses_closed_form and job.model.shrinkage is None
    outputs = [*_OUTPUTS, LINEAR_START] if start_is_baseline else _OUTPUTS
    with run.stage("train", session.model_key, outputs, made_from=["prepare", "tune"]):
        if checkpoint.load():
            say("Resuming from the last checkpoint.")
        logged: set[tuple[Any, ...]] = set()

        def on_record(record: Record) -> None:
            show(record)
            # Restarted workers send their history again.
            if (point := (record["phase"], record["epoch"])) not in logged:
                logged.add(point)
                tracker.metrics(name, record_metrics(record), record["epoch"])

        with epoch_progress() as show:
            result = fit_on(session.compute, plan, on_record, checkpoint)
        metrics = metrics_of(result, plan, cohort)
        metrics["fit_seconds"] = planning_seconds + result.seconds
        keep_embedders(job, run.location("model"))
        Bundle.of(plan, result.weights, cohort, job.without_files()).save(run.location("model"))
        if result.starts and start_is_baseline:  # The report need not solve it again.
            weights = (start.weights.copy("C") for start in result.starts)
            content = safetensors.numpy.save(dict(zip(cohort.views, weights, strict=True)))
            storage.write_bytes(run.location(LINEAR_START), content)
        write_parquet(run.location("scores.parquet"), _scores(result, cohort))
        storage.write_json(run.location("history.json"), result.history)
        storage.write_json(run.location("metrics.json"), metrics)
    storage.remove(run.location(".checkpoints"))
    for split in metrics.keys() & {"training", "validation", "test"}:
        # One step on, so that the delivered model ends the curves.
        final = agreement_metrics(split, metrics[split])
        for logged_run in {name, session.name}:
            tracker.metrics(logged_run, final, plan.schedule.epochs + 1)
    tracker.describe(session.name, {f"chosen.{k}": v for k, v in metrics["chosen"].items()}, {})
    tracker.model(session.name, run.location("model"))
    if session.tuned:
        tracker.end(name)


def _scores(result: Fit, cohort: Cohort) -> pd.DataFrame:
    split = pd.Series(cohort.layout.splits(), cohort.patients, object)
    return score_table(frames_by_view(result.scores, cohort.views, cohort.patients), split)
