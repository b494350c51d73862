"""The compare stage: other methods on the same cohort, kept in `comparison/`."""

from functools import partial
from typing import Any

import pandas as pd

from dlvpm_dist import storage
from dlvpm_dist.analysis.comparison import comparison_columns, comparison_table
from dlvpm_dist.analysis.finished_run import FinishedRun
from dlvpm_dist.compute import Compute
from dlvpm_dist.config.comparators import DEEP, OURS, Compare, method_title
from dlvpm_dist.console.messages import now_doing, say, show_table
from dlvpm_dist.data.score_table import read_parquet, write_parquet
from dlvpm_dist.errors import UserError, import_extra
from dlvpm_dist.report.table_files import write_table
from dlvpm_dist.runs.folder import Draft
from dlvpm_dist.tracking.tracker import Tracker
from dlvpm_dist.tuning.space import TRIALS

COMPARISON = "comparison/comparison.parquet"
_LOGGED = {"score": "comparison", "bits": "comparison bits", "foscttm": "comparison foscttm"}


def compare(
    run: FinishedRun, settings: Compare | None, compute: Compute, tracker: Tracker | None = None
) -> pd.DataFrame:
    """Fit the methods, and return their rows of the comparison, which keeps earlier methods too.

    Each is a stage of its own, so that adding one refits no other.
    """
    run.folder.drop("compare", but=["", *settings.methods] if settings else [])
    if settings is None:
        return pd.DataFrame()
    now_doing("Fitting other methods")
    check_comparators(run, settings)
    fits = {method: _fit_once(run, method, settings, compute) for method in settings.methods}
    fits |= {method: _facts(run, method) for method in run.comparators}

    def build(draft: Draft) -> None:
        table = comparison_table(run, fits, settings.resamples)
        write_table(draft.location("comparison"), "comparison", table)
        for column, group in _LOGGED.items() if tracker else ():
            values = table.set_index("method")[column].dropna().add_prefix(f"{group}/")
            tracker.metrics(values.to_dict())  # type: ignore[union-attr]

    reads = ["scores.parquet", *(f"comparison/{method}" for method in run.comparators)]
    run.folder.ensure("compare", (settings.resamples, sorted(fits.items())), build, reads)
    table = read_parquet(run.location(COMPARISON))
    columns = comparison_columns(table)
    say()
    show_table(list(columns), list(zip(*columns.values(), strict=True)))
    return table.set_index("method").loc[[OURS, *settings.methods]].reset_index()


def check_comparators(run: FinishedRun, settings: Compare) -> None:
    if run.applied:
        raise UserError("Comparators are fitted on a training run's cohort. Give that folder.")
    if (n_test := len(run.cohort.layout.test)) < max(10, run.job.model.n_dlvs + 2):
        raise UserError(f"compare: {n_test} test samples are too few. Raise split.test.")
    if "mofa" in settings.methods:
        import_extra("mofapy2", "analysis")


def _fit_once(run: FinishedRun, method: str, settings: Compare, compute: Compute) -> dict[str, Any]:
    """Fit a method. One that cannot be fitted gives a note of why, and the others go on."""
    epochs = settings.epochs if method in DEEP else None
    build = partial(_fit, run, method, epochs, compute)
    try:
        run.folder.ensure(f"compare.{method}", epochs, build, ["cohort", TRIALS])
    except UserError as error:
        return {"note": f"Not fitted. {error}"}
    return {}


def _fit(run: FinishedRun, method: str, epochs: int | None, compute: Compute, draft: Draft) -> None:
    from dlvpm_dist.baselines.methods import fit_method

    say(f"Fitting {method_title(method)}")
    cohort, out = run.cohort, partial(draft.location, "comparison", method)
    shards = compute.sendable(cohort.shards)
    fitted, seconds = fit_method(method, cohort, shards, run.job, epochs, compute.train)
    write_parquet(out("scores.parquet"), cohort.score_table(fitted.scores))
    facts = {"fit_seconds": seconds, "training_patients": fitted.training_patients}
    storage.write_json(out("fit.json"), facts | {"chosen": fitted.chosen})


def _facts(run: FinishedRun, method: str) -> dict[str, Any]:
    facts = run.read_json(f"comparison/{method}/fit.json")
    chosen = ", ".join(f"{key} {value:g}" for key, value in facts.pop("chosen").items())
    return facts | {"note": chosen and f"Validation chose {chosen}."}
