"""Attributions: the features that move each sample's DLVs."""

from functools import partial

import pandas as pd

from dlvpm_dist.analysis.attribution import integrated_gradients, top_attributions
from dlvpm_dist.bundle import Bundle
from dlvpm_dist.config.analyses import Attributions
from dlvpm_dist.data.sparse_view import column_means
from dlvpm_dist.errors import UserError, some
from dlvpm_dist.report import charts
from dlvpm_dist.report.parts import MOST_DLVS_SHOWN, Figure, Section
from dlvpm_dist.report.svg import shortened
from dlvpm_dist.report.wording import counted, listing
from dlvpm_dist.workflows.analyses import Tables
from dlvpm_dist.workflows.finished_run import FinishedRun, patients_of

_PATIENTS_AT_ONCE = 32


def check(run: FinishedRun, settings: Attributions) -> None:
    cohort = run.cohort
    if unknown := sorted(set(settings.samples).difference(cohort.patients)):
        raise UserError(f"The cohort lacks {some(unknown)}. It has {some(cohort.patients)}.")
    if not settings.samples and not cohort.layout.test:
        raise UserError("No sample is held out, so name the samples to explain as `samples`.")


def analyze(run: FinishedRun, settings: Attributions) -> Tables:
    bundle, sample = Bundle.load(run.location("model"), run.encoders), run.cohort.sample
    bundle.network.requires_grad_(False)
    patients = pd.Index(settings.samples or patients_of(run.scores("test", settings.max_patients)))
    tops, means = [], []
    for view in settings.views or run.omics_views:
        number, features = bundle.view_number(view), run.features(view, patients)
        average = column_means(sample.views[number][sample.present[:, number]])
        total = 0
        for start in range(0, len(features), _PATIENTS_AT_ONCE):
            inputs = features.iloc[start : start + _PATIENTS_AT_ONCE]
            shares = integrated_gradients(partial(bundle.network.scores, number), inputs, average)
            tops.append(top_attributions(shares, settings.top).assign(view=view))
            total += shares.abs().groupby("dlv", sort=False).sum()
        if isinstance(total, pd.DataFrame):
            mean = top_attributions(total / len(features), features.shape[1])
            means.append(mean.assign(view=view, patients=len(features)))
    if not tops:
        raise UserError(f"None of those views was measured in {some(patients)}.")
    order = ["view", "dlv", "feature", "attribution"]
    overall = pd.concat(means, ignore_index=True)[[*order, "patients"]]
    return {
        "attributions": pd.concat(tops, ignore_index=True)[["sample", *order]],
        "mean_attributions": overall.rename(columns={"attribution": "mean_absolute"}),
    }


def show(tables: Tables) -> Section:
    means = tables["mean_attributions"]
    dlvs = means["dlv"].unique()[:MOST_DLVS_SHOWN]
    figures, leaders = [], []
    for view, page in means[means["dlv"].isin(dlvs)].groupby("view", sort=False):
        top = page.groupby("dlv", sort=False).head(max(3, 15 // len(dlvs)))
        names = top["feature"].map(partial(shortened, most=22))
        labels = names + " · " + top["dlv"].str.removeprefix("dlv")
        plot = charts.bars(labels, top["mean_absolute"], "Mean absolute attribution")
        few = bool(page["patients"].min() < 10)
        figures.append(Figure(f"{view}: the most used features · DLV", plot, patient_level=few))
        leaders.append(f"{page['feature'].iloc[0]} in {view}")
    explained = counted(tables["attributions"]["sample"].nunique(), "sample")
    return Section(
        "Attributions",
        f"Over {explained}, the features that move DLV 1 most are {listing(leaders)}.",
        "Integrated gradients share out the difference between a sample's DLV and that of the "
        "average training sample. This describes the model, not the biology: correlated features "
        "split their credit. The first file has each sample's own leading features.",
        figures,
    )
