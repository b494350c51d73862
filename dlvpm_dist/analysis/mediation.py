"""Linear mediation, source -> mediator -> outcome, for each DLV.

A significant indirect effect is not proof of cause: three noisy readings of one common factor
give the same pattern.
"""

from collections.abc import Sequence
from typing import Self

import numpy as np
import pandas as pd
import scipy
from pydantic import model_validator

from dlvpm_dist.analysis.base import Inference, Tables
from dlvpm_dist.analysis.design import Adjustment, confound_matrix
from dlvpm_dist.analysis.finished_run import FinishedRun
from dlvpm_dist.analysis.inference import (
    block_sizes,
    bootstrap_counts,
    bootstrap_p,
    false_discovery_rates,
    percentile_interval,
    require_draws,
)
from dlvpm_dist.analysis.scores import Scores, shared_patients, view_scores
from dlvpm_dist.config.section import Draws, Names
from dlvpm_dist.errors import UserError
from dlvpm_dist.report import charts
from dlvpm_dist.report.parts import MOST_DLVS_SHOWN, Figure, Part, Section, Table
from dlvpm_dist.report.wording import counted, dlv_title, intervals, listing, numbers, p_values


class Mediation(Inference):
    subject = ("source", "mediator", "outcome")

    mediator: str
    """The view in the middle."""
    outcome: str
    """The view downstream."""
    sources: Names = ()
    """The views upstream. Default: all the others."""
    resamples: Draws = 5_000
    """The number of bootstrap resamples."""

    @model_validator(mode="after")
    def _three_views(self) -> Self:
        if self.mediator == self.outcome or {self.mediator, self.outcome} & set(self.sources):
            raise ValueError("the sources, the mediator and the outcome must be different views")
        return self

    def check(self, run: FinishedRun) -> None:
        super().check(run)
        run.views([self.mediator, self.outcome, *self.sources])
        if len(run.views()) < 3:
            raise UserError("Mediation needs three views: a source, a mediator and an outcome.")

    def tables(self, run: FinishedRun) -> Tables:
        chain = self.mediator, self.outcome, self.sources or None
        scores, confounds = self.held_out(run), run.confounds(self.confounds)
        return {"mediation": mediate(scores, *chain, confounds, self.resamples, run.seed)}

    @staticmethod
    def section(tables: Tables) -> Section:
        table = tables["mediation"]
        paths = (table["mediator"] + " to " + table["outcome"]).unique()
        parts: list[Part] = []
        for chain, page in table.groupby(list(Mediation.subject), sort=False):
            page = page.head(MOST_DLVS_SHOWN)
            plot = charts.forest(
                page["dlv"].map(dlv_title),
                page[["indirect", "indirect_low", "indirect_high"]].to_numpy(),
                "Effect",
                marks={"direct": page["direct"], "total": page["total"]},
                name="indirect",
            )
            parts.append(Figure(" → ".join(chain), plot))
        columns = {
            "Path": table[list(Mediation.subject)].agg(" → ".join, axis=1),
            "DLV": table["dlv"].map(dlv_title),
            "Indirect effect": intervals(table, "indirect", "indirect_"),
            "Direct effect": intervals(table, "direct", "direct_"),
            "Share mediated": numbers(table["proportion_mediated"]),
            "Sobel p": p_values(table["sobel_p"]),
            "FDR": p_values(table["sobel_fdr"]),
        }
        return Section(
            "Mediation",
            f"The path through {listing(paths)} is significant in "
            f"{(table['sobel_fdr'] < 0.05).sum()} of {counted(len(table), 'test')} (Sobel's, at a "
            "false discovery rate of 0.05). This is not proof of cause.",
            "The indirect effect is the part of the source's link to the outcome that runs through "
            "the mediator, with a bootstrap interval. Three noisy readings of one common factor "
            "give the same pattern in any order, and DLVs are built to be such readings.",
            [*parts, Table(columns, "Effects and tests", folded=True)],
        )


def mediate(
    scores: Scores,
    mediator: str,
    outcome: str,
    sources: Sequence[str] | None = None,
    confounds: pd.DataFrame | None = None,
    resamples: int = 5_000,
    seed: int = 0,
) -> pd.DataFrame:
    """One row for each source view (by default, every other view) and DLV.

    `a` is the source's slope on the mediator, `b` the mediator's on the outcome given the source,
    and `indirect` their product. Intervals are 95% percentile intervals over resamples.
    """
    require_draws(resamples, "resamples")
    if sources is None:
        sources = [view for view in scores if view not in (mediator, outcome)]
    if not sources or mediator == outcome or {mediator, outcome} & set(sources):
        raise UserError("Mediation needs three different views: a source, a mediator, an outcome.")
    table = pd.concat(
        [_one_source(scores, (s, mediator, outcome), confounds, resamples, seed) for s in sources],
        ignore_index=True,
    )
    return table.assign(sobel_fdr=false_discovery_rates(table["sobel_p"].to_numpy()))


def _one_source(
    scores: Scores,
    chain: tuple[str, str, str],
    confounds: pd.DataFrame | None,
    resamples: int,
    seed: int,
) -> pd.DataFrame:
    tables = {view: view_scores(scores, view) for view in chain}
    patients = shared_patients(tables)
    adjustment = Adjustment(confound_matrix(confounds, patients))
    dlvs = tables[chain[0]].columns
    values = np.hstack([table.loc[patients, dlvs].to_numpy(float) for table in tables.values()])
    columns = np.hstack([adjustment.basis, adjustment.residuals(values)])

    rng = np.random.default_rng(seed)
    resampled = [
        _partial_moments(columns, bootstrap_counts(rng, size, len(patients)), len(dlvs))
        for size in block_sizes(resamples, columns.size)
    ]
    moments = _partial_moments(columns, np.ones((1, len(patients))), len(dlvs))[0]
    with np.errstate(divide="ignore", invalid="ignore"):
        effects, draws = _effects(moments), _effects(np.concatenate(resampled))
        z = _sobel_z(moments, effects, adjustment.degrees_of_freedom)
        share = effects["indirect"] / effects["total"]

    result = dict(zip(("source", "mediator", "outcome"), chain, strict=True))
    table = pd.DataFrame({**result, "dlv": dlvs, "patients": len(patients)})
    for name, estimate in effects.items():
        table[name] = estimate
        table[f"{name}_low"], table[f"{name}_high"] = percentile_interval(draws[name])
    return table.assign(
        # A share means nothing when the indirect effect opposes the total.
        proportion_mediated=np.where(share >= 0, share, np.nan),
        bootstrap_p=bootstrap_p(draws["indirect"]),
        sobel_z=z,
        sobel_p=2 * scipy.stats.norm.sf(np.abs(z)),
    )


def _partial_moments(columns: np.ndarray, counts: np.ndarray, dlvs: int) -> np.ndarray:
    """[resamples, dlvs, 3, 3]: cross-products of the chain, refitting the confounds each time."""
    gram = (columns.T * counts[:, None, :]) @ columns
    c = columns.shape[1] - 3 * dlvs
    # The tiny ridge stands in for a pseudo-inverse when a resample misses a whole site.
    slopes = np.linalg.solve(gram[:, :c, :c] + 1e-10 * np.eye(c), gram[:, :c, c:])
    partial = gram[:, c:, c:] - gram[:, c:, :c] @ slopes
    return np.einsum("ridjd->rdij", partial.reshape(-1, 3, dlvs, 3, dlvs)).copy()


def _effects(moments: np.ndarray) -> dict[str, np.ndarray]:
    xx, xm, xy = (moments[..., 0, j] for j in range(3))
    a, total = xm / xx, xy / xx
    b = (moments[..., 1, 2] - a * xy) / (moments[..., 1, 1] - a * xm)
    return {"a": a, "b": b, "indirect": a * b, "direct": total - a * b, "total": total}


def _sobel_z(moments: np.ndarray, effects: dict[str, np.ndarray], freedom: int) -> np.ndarray:
    a, b = effects["a"], effects["b"]
    mediator_left = moments[:, 1, 1] - a * moments[:, 0, 1]
    outcome_left = moments[:, 2, 2] - effects["total"] * moments[:, 0, 2] - b**2 * mediator_left
    variance_a = mediator_left / (freedom - 1) / moments[:, 0, 0]
    variance_b = outcome_left / (freedom - 2) / mediator_left
    return a * b / np.sqrt(a**2 * variance_b + b**2 * variance_a)
