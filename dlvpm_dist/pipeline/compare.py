"""The compare stage: other methods on the same cohort, kept in `comparison/`."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import pandas as pd

from dlvpm_dist import storage
from dlvpm_dist.analysis.comparison import comparison_columns, comparison_table
from dlvpm_dist.analysis.finished_run import FinishedRun
from dlvpm_dist.compute import Compute
from dlvpm_dist.config.comparators import DEEP, OURS, Compare, method_title
from dlvpm_dist.console.messages import now_doing, say, show_table
from dlvpm_dist.data.cohort import Shards
from dlvpm_dist.data.score_table import read_parquet, write_parquet
from dlvpm_dist.errors import UserError, import_extra
from dlvpm_dist.report.table_files import write_table
from dlvpm_dist.runs.folder import Draft
from dlvpm_dist.tracking.tracker import Tracker
from dlvpm_dist.tuning.space import TRIALS

if TYPE_CHECKING:
    from dlvpm_dist.training.worker import Trainer

_READS = ["cohort", TRIALS]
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
    fits = dict(_fit_methods(run, settings, compute))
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


def _fit_methods(
    run: FinishedRun, settings: Compare, compute: Compute
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Fit the methods side by side. One that cannot be fitted gives a note of why."""
    epochs = {method: settings.epochs if method in DEEP else None for method in settings.methods}
    fits = {
        method: _start(run, method, epochs[method], compute)
        for method in settings.methods
        if not run.folder.is_up_to_date(f"compare.{method}", epochs[method], _READS)
    }
    for method, fit in fits.items():
        try:
            build = partial(_keep, run, method, fit)
            run.folder.ensure(f"compare.{method}", epochs[method], build, _READS)
        except UserError as error:
            yield method, {"note": f"Not fitted. {error}"}


def _start(
    run: FinishedRun, method: str, epochs: int | None, compute: Compute
) -> Callable[[], Any]:
    from dlvpm_dist.training.worker import alone_on

    # A streamed cohort is worth all the workers. For any other, Train's start would take longer.
    if run.cohort.layout.streaming and method in (*DEEP, "linear"):
        return partial(_fit, run, method, epochs, compute.train, compute.sendable)
    train = alone_on(compute.device if method in DEEP else "cpu")
    return compute.submit(_fit, run, method, epochs, train, on_device=method in DEEP)


def _fit(
    run: FinishedRun,
    method: str,
    epochs: int | None,
    train: Trainer,
    sendable: Callable[[Shards], Shards] = lambda shards: shards,
) -> Any:
    from dlvpm_dist.baselines.methods import fit_method

    return fit_method(method, run.cohort, sendable(run.cohort.shards), run.job, epochs, train)


def _keep(run: FinishedRun, method: str, fit: Callable[[], Any], draft: Draft) -> None:
    say(f"Fitting {method_title(method)}")
    (fitted, seconds), out = fit(), partial(draft.location, "comparison", method)
    write_parquet(out("scores.parquet"), run.cohort.score_table(fitted.scores))
    facts = {"fit_seconds": seconds, "training_patients": fitted.training_patients}
    storage.write_json(out("fit.json"), facts | {"chosen": fitted.chosen})


def _facts(run: FinishedRun, method: str) -> dict[str, Any]:
    facts = run.read_json(f"comparison/{method}/fit.json")
    chosen = ", ".join(f"{key} {value:g}" for key, value in facts.pop("chosen").items())
    return facts | {"note": chosen and f"Validation chose {chosen}."}
