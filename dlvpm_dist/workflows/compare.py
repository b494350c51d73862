"""The compare stage: other methods on the same cohort, kept in `comparison/`."""

import math
import pkgutil
import time
from typing import Any

import numpy as np
import pandas as pd

from dlvpm_dist import __version__, storage
from dlvpm_dist.baselines.problem import ConfoundEffects, Fitted
from dlvpm_dist.config.analyses import METHODS, Compare, method_title
from dlvpm_dist.data.score_table import frames_by_view, read_parquet, score_table, write_parquet
from dlvpm_dist.errors import UserError, import_extra
from dlvpm_dist.maths.agreement import Agreement
from dlvpm_dist.report.sections.comparison import comparison_columns
from dlvpm_dist.report.table_files import write_table
from dlvpm_dist.workflows.compute import Compute
from dlvpm_dist.workflows.fingerprints import fingerprint
from dlvpm_dist.workflows.finished_run import OURS, FinishedRun
from dlvpm_dist.workflows.session import Session
from dlvpm_dist.workflows.terminal import say, show_table

_MOST_PATIENTS_RESAMPLED = 5000
_LOGGED = {"score": "comparison", "bits": "comparison bits", "foscttm": "comparison foscttm"}


def compare(session: Session) -> None:
    if session.job.compare is None:
        return
    run = FinishedRun.of(session)
    before = run.folder.key_of("compare")
    table = keep_comparison(run, session.job.compare, session.compute)
    if run.folder.key_of("compare") != before:
        for column, group in _LOGGED.items():
            values = table.set_index("method")[column].dropna().add_prefix(f"{group}/")
            session.tracker.metrics(session.name, values.to_dict())


def check_comparators(run: FinishedRun, settings: Compare) -> None:
    if run.applied:
        raise UserError("Comparators are fitted on a training run's cohort. Give that folder.")
    layout, needed = run.cohort.layout, max(10, run.job.model.n_dlvs + 2)
    if (n_test := len(layout.test)) < needed:
        raise UserError(f"compare: {n_test} test samples are too few. Raise split.test.")
    if "mofa" in settings.methods:
        import_extra("mofapy2", "analysis")


def keep_comparison(run: FinishedRun, settings: Compare, compute: Compute) -> pd.DataFrame:
    """Each method is a stage of its own, so that adding one refits no other."""
    check_comparators(run, settings)
    fits = {method: _fit_once(run, method, settings, compute) for method in settings.methods}
    key = fingerprint(run.folder.key_of("train"), settings, fits, __version__)
    outputs = ["comparison/comparison.csv", "comparison/comparison.parquet"]
    if not run.folder.is_done("compare", key):
        table = _table(run, fits, settings.resamples)
        with run.folder.stage("compare", key, outputs, made_from=["train"]):
            write_table(run.location("comparison"), "comparison", table)
    table = read_parquet(run.location(outputs[1]))
    columns = comparison_columns(table)
    say()
    show_table(list(columns), list(zip(*columns.values(), strict=True)))
    return table


def _fit_once(run: FinishedRun, method: str, settings: Compare, compute: Compute) -> dict[str, Any]:
    """What is known of the fit. A method that cannot be fitted says why, and the others go on."""
    fitter = pkgutil.resolve_name(f"dlvpm_dist.baselines.{METHODS[method][1]}")
    epochs = settings.epochs if isinstance(fitter, type) else None
    stage, folder = f"compare.{method}", run.location("comparison", method)
    key = fingerprint(run.folder.key_of("prepare"), epochs, __version__)
    if not run.folder.is_done(stage, key):
        say(f"Fitting {method_title(method)}")
        try:
            fitted, seconds = _fit(run, fitter, epochs, compute)
        except UserError as error:
            return {"note": f"Not fitted. {error}"}
        cohort = run.cohort
        frames = frames_by_view(fitted.scores, cohort.views, cohort.patients)
        facts = {"fit_seconds": seconds, "training_patients": fitted.training_patients}
        with run.folder.stage(stage, key, [f"comparison/{method}"], made_from=["prepare"]):
            table = score_table(frames, pd.Series(cohort.layout.splits(), cohort.patients, object))
            write_parquet(storage.join(folder, "scores.parquet"), table)
            storage.write_json(storage.join(folder, "fit.json"), facts | {"chosen": fitted.chosen})
    facts = storage.read_json(storage.join(folder, "fit.json"))
    chosen = ", ".join(f"{key} {value:g}" for key, value in facts.pop("chosen").items())
    return facts | {"note": chosen and f"Validation chose {chosen}."}


def _fit(
    run: FinishedRun, fitter: Any, epochs: int | None, compute: Compute
) -> tuple[Fitted, float]:
    started, layout = time.perf_counter(), run.cohort.layout
    if not isinstance(fitter, type):
        return fitter(run.cohort, run.job, compute.train), time.perf_counter() - started
    from dlvpm_dist.baselines.deep import DeepFit

    sample, shards = run.cohort.sample, compute.sendable(run.cohort.shards)
    fitted = sample, sample.before(layout.n_inner)
    effects, inner_effects = (ConfoundEffects.of(rows, shards.confound_mask) for rows in fitted)
    fit = DeepFit(
        fitter,
        run.job,
        shards,
        effects,
        inner_effects,
        run.cohort.batches(layout.validation),
        epochs,
    )
    return compute.train(fit, lambda record: None)


def _table(run: FinishedRun, fits: dict[str, dict[str, Any]], resamples: int) -> pd.DataFrame:
    from dlvpm_dist.baselines.comparison import compare_methods

    ours = {"fit_seconds": run.metrics.get("fit_seconds", np.nan), "note": ""}
    fits = {OURS: ours | {"training_patients": run.cohort.layout.n_training}} | fits
    fitted = [method for method, facts in fits.items() if "fit_seconds" in facts]
    edges = run.metrics["test"]["edges"]
    if not edges:
        raise UserError("compare: too few test samples have both views of any edge.")
    test, views = run.cohort.layout.test, run.views()
    held_out = {method: run.for_headlines(run.stacked(test, method)) for method in fitted}
    resampled = slice(0, len(test), math.ceil(len(test) / _MOST_PATIENTS_RESAMPLED))
    samples = run.cohort.patients[test.start : test.stop][resampled]
    scores = {m: frames_by_view(each[:, resampled], views, samples) for m, each in held_out.items()}
    pairs, weights = [edge["views"] for edge in edges], [edge["weight"] for edge in edges]
    table = compare_methods(scores, pairs, None, resamples, run.seed, weights).set_index("method")
    table = table.join(
        _matching({m: Agreement.of(s, views, run.job.paths) for m, s in held_out.items()})
    )
    facts = pd.DataFrame(list(fits.values()), pd.Index(list(fits), name="method"))
    return table.reindex(facts.index).join(facts[sorted(facts)]).reset_index()


def _matching(agreements: dict[str, Agreement]) -> pd.DataFrame:
    """Each method's bits and FOSCTTM, and its difference in bits from ours."""
    rows = {
        method: [
            *own.bits_interval(),
            *([np.nan] * 3 if method == OURS else own.bits_interval(agreements[OURS])),
            own.foscttm,
        ]
        for method, own in agreements.items()
    }
    columns = [
        f"{name}{end}" for name in ("bits", "bits_difference") for end in ("", "_low", "_high")
    ]
    return pd.DataFrame.from_dict(rows, "index", columns=[*columns, "foscttm"])
