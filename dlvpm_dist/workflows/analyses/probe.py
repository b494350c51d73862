"""Probes: samples' labels from each view alone, and from comparators' scores."""

import pandas as pd

from dlvpm_dist.analysis.probe import common_classes, probe
from dlvpm_dist.analysis.scores import view_scores
from dlvpm_dist.config.analyses import Probe, method_title
from dlvpm_dist.errors import UserError
from dlvpm_dist.report import charts
from dlvpm_dist.report.parts import Figure, Part, Section, Table
from dlvpm_dist.report.wording import interval, intervals, number, numbers
from dlvpm_dist.workflows.analyses import Tables
from dlvpm_dist.workflows.finished_run import OURS, FinishedRun

ALSO_READS = ("compare.",)


def check(run: FinishedRun, settings: Probe) -> None:
    if run.applied and settings.inputs == "features":
        raise UserError("An applied cohort's folder holds no features. Probe its DLVs instead.")
    labels = run.columns(settings.labels)
    if not run.applied and settings.patients == "test":
        labels = labels.loc[run.cohort.patients[: run.cohort.layout.n_training]]
    for _, column in labels.items():
        common_classes(column, settings.min_cases)


def analyze(run: FinishedRun, settings: Probe) -> Tables:
    labels, confounds = run.columns(settings.labels), run.confounds(settings.confounds)
    rows = []
    for method in run.methods(settings) if settings.inputs == "dlvs" else [OURS]:
        scores, train = run.for_prediction(settings, method)
        for view in run.views(settings.views):
            values = view_scores(scores, view)
            if settings.inputs == "features":
                values = run.features(view, values.index)
            source = pd.DataFrame([{"method": method, "view": view, "inputs": settings.inputs}])
            for _, label in labels.items():
                row = probe(values, label, train, confounds, settings.min_cases, run.seed)
                rows.append(source.join(row))
    return {"probe": pd.concat(rows, ignore_index=True)}


def show(tables: Tables) -> Section:
    table = tables["probe"]
    ours = table[table["method"] == OURS]
    parts: list[Part] = []
    findings = []
    for label, page in ours.groupby("label", sort=False):
        best = page.loc[page["balanced_accuracy"].idxmax()]
        accuracy = interval(*best[["balanced_accuracy", "low", "high"]])
        findings.append(
            f"{label} is predicted best from {best['view']}, with a balanced accuracy of "
            f"{accuracy} where chance is {number(best['chance'])}."
        )
        rows = page[["balanced_accuracy", "low", "high"]].to_numpy()
        plot = charts.forest(page["view"], rows, "Balanced accuracy", best["chance"])
        inputs = "DLVs" if best["inputs"] == "dlvs" else "features"
        parts.append(Figure(f"{label}, from each view's {inputs}", plot))
        methods = table[table["label"] == label].assign(method=table["method"].map(method_title))
        if len(methods) > len(page):
            grid = methods.pivot(index="method", columns="view", values="balanced_accuracy")
            grid = grid.loc[methods["method"].unique(), page["view"]]
            cells = {f"from {view}": numbers(values) for view, values in grid.items()}
            title = f"{label}: balanced accuracy from each method's scores"
            parts.append(Table({"Method": grid.index, **cells}, title))
    columns = {
        "Label": ours["label"],
        "View": ours["view"],
        "Balanced accuracy": intervals(ours, "balanced_accuracy"),
        "AUC": numbers(ours["auc"]),
        "Tested": ours["test_cases"],
        "Classes": ours["classes"],
        "Too rare": ours["left_out"],
    }
    return Section(
        "Probes",
        " ".join(findings),
        "One linear layer is fitted on other samples and tested on these. Balanced accuracy is "
        "the mean, over classes, of the share predicted rightly; the dashed line is chance.",
        [*parts, Table(columns, "Accuracy, AUC and classes", folded=True)],
    )
