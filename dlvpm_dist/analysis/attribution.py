"""Integrated gradients (Sundararajan et al. 2017): each feature's share of one sample's DLVs."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import scipy
from pydantic import PositiveInt

from dlvpm_dist.analysis.base import Analysis, Tables
from dlvpm_dist.analysis.finished_run import FinishedRun, patients_of
from dlvpm_dist.config.section import Names
from dlvpm_dist.data.score_table import dlv_names
from dlvpm_dist.data.sparse_view import column_means
from dlvpm_dist.errors import UserError, some
from dlvpm_dist.report import charts
from dlvpm_dist.report.parts import MOST_DLVS_SHOWN, Figure, Section
from dlvpm_dist.report.wording import counted, dlv_title, listing

if TYPE_CHECKING:
    from torch import Tensor

STEPS = (32, 128, 512, 2048)
STEPS_AT_ONCE = 256
TOLERANCE = 0.01

Scorer = Callable[["Tensor"], "Tensor"]
_PATIENTS_AT_ONCE = 32


class Attributions(Analysis):
    loads_model = True
    subject = ("view",)

    views: Names = ()
    """The views to explain. Default: all but histology."""
    samples: Names = ()
    """The samples to explain. Default: the test samples."""
    max_patients: PositiveInt = 200
    """Of more test samples than this, a seeded draw is explained."""
    top: PositiveInt = 20
    """How many features are kept for each sample and DLV."""

    def check(self, run: FinishedRun) -> None:
        run.views(self.views)
        cohort = run.cohort
        if unknown := sorted(set(self.samples).difference(cohort.patients)):
            raise UserError(f"The cohort lacks {some(unknown)}. It has {some(cohort.patients)}.")
        if not self.samples and not cohort.layout.test:
            raise UserError("No sample is held out, so name the samples to explain as `samples`.")

    def tables(self, run: FinishedRun) -> Tables:
        order = ["view", "dlv", "feature", "attribution"]
        if not (dlvs := list(self.chosen_dlvs(run))):
            return {"attributions": pd.DataFrame(columns=["sample", *order])}
        bundle, sample = run.bundle(), run.cohort.sample
        bundle.network.requires_grad_(False)
        patients = pd.Index(self.samples or patients_of(run.scores("test", most=self.max_patients)))
        tops, means = [], []
        for view in self.views or run.omics_views:
            number, features = bundle.view_number(view), run.features(view, patients)
            average = column_means(sample.views[number][sample.present[:, number]])
            score, total = partial(bundle.network.scores, number), 0
            for start in range(0, len(features), _PATIENTS_AT_ONCE):
                inputs = features.iloc[start : start + _PATIENTS_AT_ONCE]
                shares = integrated_gradients(score, inputs, average, dlvs)
                tops.append(top_attributions(shares, self.top).assign(view=view))
                total += shares.abs().groupby("dlv", sort=False).sum()
            if isinstance(total, pd.DataFrame):
                mean = top_attributions(total / len(features), features.shape[1])
                means.append(mean.assign(view=view, patients=len(features)))
        if not tops:
            raise UserError(f"None of those views was measured in {some(patients)}.")
        overall = pd.concat(means, ignore_index=True)[[*order, "patients"]]
        return {
            "attributions": pd.concat(tops, ignore_index=True)[["sample", *order]],
            "mean_attributions": overall.rename(columns={"attribution": "mean_absolute"}),
        }

    @staticmethod
    def section(tables: Tables) -> Section:
        means = tables["mean_attributions"]
        dlvs = means["dlv"].unique()[:MOST_DLVS_SHOWN]
        figures, leaders = [], []
        for view, page in means[means["dlv"].isin(dlvs)].groupby("view", sort=False):
            top = page.groupby("dlv", sort=False).head(max(3, 15 // len(dlvs)))
            labels = top["feature"] + " · " + top["dlv"].str.removeprefix("dlv")
            plot = charts.bars(labels, top["mean_absolute"], "Mean absolute attribution")
            few = bool(page["patients"].min() < 10)
            figures.append(Figure(f"{view}: the most used features · DLV", plot, patient_level=few))
            leaders.append(f"{page['feature'].iloc[0]} in {view}")
        explained = counted(tables["attributions"]["sample"].nunique(), "sample")
        return Section(
            "Attributions",
            f"Over {explained}, the features that move {dlv_title(dlvs[0])} most are "
            f"{listing(leaders)}.",
            "Integrated gradients share out the difference between a sample's DLV and that of the "
            "average training sample. This describes the model, not the biology: correlated "
            "features split their credit. The first file has each sample's own leading features.",
            figures,
        )


def integrated_gradients(
    score: Scorer,
    inputs: pd.DataFrame,
    baseline: np.ndarray | None = None,
    dlvs: Sequence[str] = (),
) -> pd.DataFrame:
    """Rows (sample, dlv) by features. Each row sums to that DLV less the baseline's DLV.

    `score` maps float32 [rows, features] to [rows, dlvs], each row on its own. The default
    baseline of zeros is the average training sample when the inputs are standardised.
    Steps are added, sample by sample, until the sums are right to 1% of the largest DLV.
    """
    import torch

    values = torch.tensor(inputs.to_numpy(np.float32))
    if inputs.empty or not values.isfinite().all():
        raise UserError("Attributions need at least one sample, and no missing values.")
    start = torch.tensor(np.zeros(values.shape[1]) if baseline is None else baseline).float()
    every = dlv_names(score(start[None]).shape[1])
    dlvs = dlvs or every
    columns = [every.index(dlv) for dlv in dlvs]
    shares = [
        _converged(lambda rows: score(rows)[:, columns], start, end, name)
        for name, end in zip(inputs.index, values, strict=True)
    ]
    rows = pd.MultiIndex.from_product([inputs.index, dlvs], names=["sample", "dlv"])
    return pd.DataFrame(torch.cat(shares).numpy(), rows, inputs.columns)


def top_attributions(attributions: pd.DataFrame, count: int = 20) -> pd.DataFrame:
    """A long table of the features that move each sample's each DLV the most."""
    values = attributions.to_numpy()
    top = np.argsort(-np.abs(values), axis=1, kind="stable")[:, :count]
    table = {
        "feature": attributions.columns[top.ravel()],
        "attribution": np.take_along_axis(values, top, axis=1).ravel(),
    }
    return pd.DataFrame(table, attributions.index.repeat(top.shape[1])).reset_index()


def _converged(score: Scorer, start: Tensor, end: Tensor, name: str) -> Tensor:
    change = (score(end[None])[0] - score(start[None])[0]).detach()
    for steps in STEPS:
        shares = _mean_gradient(score, start, end, steps) * (end - start)
        rounding = 1e-5 * shares.abs().sum(dim=1)
        if ((shares.sum(dim=1) - change).abs() <= TOLERANCE * change.abs().max() + rounding).all():
            return shares
    raise UserError(
        f"The attributions of {name} do not add up to its DLVs. The encoder must be "
        "differentiable, in evaluation mode, and score each sample on its own."
    )


def _mean_gradient(score: Scorer, start: Tensor, end: Tensor, steps: int) -> Tensor:
    """Average gradients [dlvs, features] along the straight path, by Gauss-Legendre quadrature."""
    import torch

    nodes, weights = (torch.tensor(part).float() for part in scipy.special.roots_legendre(steps))
    parts = []
    for where, weight in zip(nodes.split(STEPS_AT_ONCE), weights.split(STEPS_AT_ONCE), strict=True):
        with torch.enable_grad():
            path = (start + (where[:, None] + 1) / 2 * (end - start)).requires_grad_()
            totals = score(path).sum(dim=0)
            gradients = (torch.autograd.grad(total, path, retain_graph=True)[0] for total in totals)
            parts.append(torch.stack([weight / 2 @ gradient for gradient in gradients]))
    return torch.stack(parts).sum(dim=0)
