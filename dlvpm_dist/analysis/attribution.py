"""Integrated gradients (Sundararajan et al. 2017): each feature's share of one sample's DLVs."""

from collections.abc import Callable, Sequence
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
TOLERANCE = 0.01

Scorer = Callable[["Tensor"], "Tensor"]
_CELLS_AT_ONCE, _CELLS_ON_PATHS = 2**23, 2**18
# A hidden layer is about this wide, however few its inputs.
_WIDTH = 256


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
            (score, directions), total = bundle.network.after_projection(number), np.zeros(0)
            at_once = max(1, _CELLS_AT_ONCE // (len(dlvs) * features.shape[1]))
            for start in range(0, len(features), at_once):
                inputs = features.iloc[start : start + at_once]
                shares = integrated_gradients(score, inputs, average, dlvs, directions)
                tops.append(top_attributions(shares, self.top).assign(view=view))
                sizes = np.abs(shares.to_numpy()).reshape(len(inputs), len(dlvs), -1).sum(0)
                total = total + sizes if start else sizes
            if len(features):
                sizes = pd.DataFrame(total, pd.Index(dlvs, name="dlv"), features.columns)
                mean = top_attributions(sizes / len(features), features.shape[1])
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
    directions: Tensor | None = None,
) -> pd.DataFrame:
    """Share out each sample's DLVs among its features.

    The result has a row for each sample and DLV, which sums to that DLV less the baseline's.
    `score` maps float32 [rows, features] to [rows, dlvs], each row on its own. The default
    baseline of zeros is the average training sample when the inputs are standardised.
    If a model first projects the features on `directions` [features, columns], give those, and let
    `score` take the projections: the integral then costs the same at any width.
    Steps are added, sample by sample, until the sums are right to 1% of the largest DLV.
    """
    import torch

    values = torch.tensor(inputs.to_numpy(np.float32))
    if inputs.empty or not values.isfinite().all():
        raise UserError("Attributions need at least one sample, and no missing values.")
    start = torch.tensor(np.zeros(values.shape[1]) if baseline is None else baseline).float()
    origin, ends = (each if directions is None else each @ directions for each in (start, values))
    every = dlv_names(score(origin[None]).shape[1])
    dlvs = dlvs or every
    columns = [every.index(dlv) for dlv in dlvs]
    gradients = _converged(lambda rows: score(rows)[:, columns], origin, ends, inputs.index)
    gradients = gradients if directions is None else gradients @ directions.T
    shares = gradients.mul_((values - start)[:, None]).flatten(0, 1)
    rows = pd.MultiIndex.from_product([inputs.index, dlvs], names=["sample", "dlv"])
    return pd.DataFrame(shares.numpy(), rows, inputs.columns)


def top_attributions(attributions: pd.DataFrame, count: int = 20) -> pd.DataFrame:
    """A long table of the features that move each sample's each DLV the most."""
    values = attributions.to_numpy()
    sizes, count = -np.abs(values), min(count, values.shape[1])
    top = np.sort(np.argpartition(sizes, count - 1, axis=1)[:, :count])
    order = np.argsort(np.take_along_axis(sizes, top, axis=1), kind="stable")
    top = np.take_along_axis(top, order, axis=1)
    table = {
        "feature": attributions.columns[top.ravel()],
        "attribution": np.take_along_axis(values, top, axis=1).ravel(),
    }
    return pd.DataFrame(table, attributions.index.repeat(top.shape[1])).reset_index()


def _converged(score: Scorer, start: Tensor, ends: Tensor, names: pd.Index) -> Tensor:
    """Give each sample's mean gradients [samples, dlvs, columns], in as many steps as it needs."""
    import torch

    change = (score(ends) - score(start[None])).detach()
    gradients, waiting = torch.empty(*change.shape, len(start)), torch.arange(len(ends))
    for steps in STEPS:
        for part in waiting.split(max(1, _CELLS_ON_PATHS // (steps * max(len(start), _WIDTH)))):
            gradients[part] = _mean_gradients(score, start, ends[part], steps)
        shares = gradients * (ends - start)[:, None]
        allowed = TOLERANCE * change.abs().amax(1, keepdim=True) + 1e-5 * shares.abs().sum(2)
        waiting = (~((shares.sum(2) - change).abs() <= allowed).all(1)).nonzero()[:, 0]
        if not len(waiting):
            return gradients
    raise UserError(
        f"The attributions of {names[int(waiting[0])]} do not add up to its DLVs. The encoder must "
        "be differentiable, in evaluation mode, and score each sample on its own."
    )


def _mean_gradients(score: Scorer, start: Tensor, ends: Tensor, steps: int) -> Tensor:
    """Average the gradients along each straight path, by Gauss-Legendre quadrature."""
    import torch

    nodes, weights = (torch.tensor(part).float() for part in scipy.special.roots_legendre(steps))
    total, at_once = torch.zeros(()), max(1, _CELLS_AT_ONCE // ends.numel())
    for where, weight in zip(nodes.split(at_once), weights.split(at_once), strict=True):
        with torch.enable_grad():
            paths = (start + (where[:, None, None] + 1) / 2 * (ends - start)).requires_grad_()
            sums = score(paths.flatten(0, 1)).sum(0)
            gradients = (torch.autograd.grad(each, paths, retain_graph=True)[0] for each in sums)
            total = total + torch.stack([torch.tensordot(weight / 2, g, 1) for g in gradients], 1)
    return total
