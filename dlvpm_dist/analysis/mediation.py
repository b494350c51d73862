"""Linear mediation, source -> mediator -> outcome, for each DLV.

Three noisy readings of one common factor show an indirect effect in any order. What the data can
tell apart is whether the direct effect vanishes, and whether it does so in this order alone.
"""

from collections.abc import Sequence
from functools import partial
from typing import Self

import numpy as np
import pandas as pd
import scipy
from pydantic import model_validator

from dlvpm_dist.analysis.base import Inference, Tables
from dlvpm_dist.analysis.design import Adjustment, confound_matrix
from dlvpm_dist.analysis.finished_run import FinishedRun
from dlvpm_dist.analysis.resampling import (
    bootstrap,
    bootstrap_p,
    false_discovery_rates,
    percentile_interval,
    require_draws,
)
from dlvpm_dist.analysis.scores import Scores, shared_patients, view_scores
from dlvpm_dist.analysis.verdicts import reaches
from dlvpm_dist.config.section import Draws, Names
from dlvpm_dist.errors import UserError
from dlvpm_dist.report import charts
from dlvpm_dist.report.parts import MOST_DLVS_SHOWN, Figure, Part, Section, Table
from dlvpm_dist.report.wording import counted, dlv_title, intervals, numbers, p_values

_LEVEL = 0.05
# The rival orders of (source, mediator, outcome), by the view that they put in the middle.
_RIVALS = {"source": (1, 0, 2), "outcome": (0, 2, 1)}
_COLUMNS = ["source", "mediator", "outcome", "dlv", "direct", "proportion_mediated", "singled_out"]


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
        scores, confounds, pages = self.held_out(run), run.confounds(self.confounds), []
        others = [view for view in run.views() if view not in (self.mediator, self.outcome)]
        for source in self.sources or others:
            chain, chosen = (source, self.mediator, self.outcome), self.chosen_dlvs(run).items()
            if dlvs := [dlv for dlv, edges in chosen if all(reaches(edges, v) for v in chain)]:
                own = {view: view_scores(scores, view)[dlvs] for view in chain}
                pages.append(_one_source(own, chain, confounds, self.resamples, run.seed))
        return {"mediation": _joined(pages) if pages else pd.DataFrame(columns=_COLUMNS)}

    @staticmethod
    def section(tables: Tables) -> Section:
        table, findings = tables["mediation"], []
        parts: list[Part] = []
        for chain, page in table.groupby(list(Mediation.subject), sort=False):
            findings.append(_finding(page, *chain))
            page = page.head(MOST_DLVS_SHOWN)
            plot = charts.forest(
                page["dlv"].map(dlv_title),
                page[["direct", "direct_low", "direct_high"]].to_numpy(),
                "Direct effect",
                marks={
                    f"{page[r].iloc[0]} in the middle": page[f"direct_via_{r}"] for r in _RIVALS
                },
                name=f"{chain[1]} in the middle",
            )
            parts.append(Figure(" → ".join(chain), plot))
        columns = {
            "Path": table[list(Mediation.subject)].agg(" → ".join, axis=1),
            "DLV": table["dlv"].map(dlv_title),
            "Direct effect": intervals(table, "direct", "direct_"),
            "Share mediated": intervals(table, "proportion_mediated", "proportion_"),
            **{f"Share via the {r}": numbers(table[f"proportion_via_{r}"]) for r in _RIVALS},
            "One common factor fits": np.where(table["common_factor_fits"], "yes", "no").tolist(),
            "This order is singled out": np.where(table["singled_out"], "yes", "no").tolist(),
            "FDR of the order": p_values(table["order_fdr"]),
        }
        return Section(
            "Mediation",
            " ".join(findings),
            "The direct effect is what is left of the source's link to the outcome, once the "
            "mediator is allowed for. The marks show the same with another view in the middle. An "
            "order is singled out if its direct effect could be zero, and is clearly smaller than "
            "both rivals'. Even then, the mediator may just be the least noisy reading of one "
            "common factor, so this is never proof of cause.",
            [*parts, Table(columns, "Effects and rival orders", folded=True)],
        )


def _finding(page: pd.DataFrame, source: str, mediator: str, outcome: str) -> str:
    names = ("mediated", "via_source", "via_outcome")
    ours, *rivals = (f"{page[f'proportion_{name}'].fillna(0).median():.0%}" for name in names)
    remains = ((page["direct_low"] > 0) | (page["direct_high"] < 0)).sum()
    return (
        f"From {source} to {outcome}, a direct effect remains in {remains} of "
        f"{counted(len(page), 'DLV')}, and {mediator} mediates a median of {ours}, where rival "
        f"orders give {rivals[0]} through {source} and {rivals[1]} through {outcome}. One common "
        f"factor fits {page['common_factor_fits'].sum()}, and this order is singled out in "
        f"{page['singled_out'].sum()}."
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
    """Test, for each DLV, whether the mediator view carries a source view's link to the outcome.

    The sources are by default all the other views.
    `a` is the source's slope on the mediator, `b` the mediator's on the outcome given the source,
    and `indirect` their product. Intervals are 95% percentile intervals over resamples.
    Columns that end in `via_source` and `via_outcome` put that view in the middle instead.
    """
    require_draws(resamples, "resamples")
    if sources is None:
        sources = [view for view in scores if view not in (mediator, outcome)]
    if not sources or mediator == outcome or {mediator, outcome} & set(sources):
        raise UserError("Mediation needs three different views: a source, a mediator, an outcome.")
    chains = ((source, mediator, outcome) for source in sources)
    return _joined([_one_source(scores, chain, confounds, resamples, seed) for chain in chains])


def _joined(pages: list[pd.DataFrame]) -> pd.DataFrame:
    table = pd.concat(pages, ignore_index=True)
    for test in ("sobel", "order"):
        table[f"{test}_fdr"] = false_discovery_rates(table[f"{test}_p"].to_numpy())
    could_be_zero = (table["direct_low"] <= 0) & (table["direct_high"] >= 0)
    return table.assign(singled_out=could_be_zero & (table["order_fdr"] < _LEVEL))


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

    statistic = partial(_partial_moments, columns, dlvs=len(dlvs))
    moments, resampled = bootstrap(statistic, len(patients), resamples, seed, columns.size)
    with np.errstate(divide="ignore", invalid="ignore"):
        effects, draws = _effects(moments), _effects(resampled)
        z = _sobel_z(moments, effects, adjustment.degrees_of_freedom)
        low, high = percentile_interval(draws["indirect"] / draws["total"])
        rivals = _against_rivals(moments, resampled)

    result = dict(zip(("source", "mediator", "outcome"), chain, strict=True))
    table = pd.DataFrame({**result, "dlv": dlvs, "patients": len(patients)})
    for name, estimate in effects.items():
        table[name] = estimate
        table[f"{name}_low"], table[f"{name}_high"] = percentile_interval(draws[name])
    return table.assign(
        proportion_mediated=_share(effects),
        proportion_low=low,
        proportion_high=high,
        **rivals,
        bootstrap_p=bootstrap_p(draws["indirect"]),
        sobel_z=z,
        sobel_p=2 * scipy.stats.norm.sf(np.abs(z)),
    )


def _share(effects: dict[str, np.ndarray]) -> np.ndarray:
    """Give the share mediated, which means nothing when the indirect effect opposes the total."""
    with np.errstate(divide="ignore", invalid="ignore"):
        share = effects["indirect"] / effects["total"]
    return np.where(share >= 0, share, np.nan)


def _against_rivals(moments: np.ndarray, resampled: np.ndarray) -> dict[str, np.ndarray]:
    """Set this order beside the other two, and beside one common factor."""
    columns: dict[str, np.ndarray] = {}
    own, loading = _ends_given_middle(resampled)
    loadings, tails = [loading], []
    for name, order in _RIVALS.items():
        effects = _effects(moments[..., order, :][..., order])
        columns |= {
            f"direct_via_{name}": effects["direct"],
            f"proportion_via_{name}": _share(effects),
        }
        theirs, loading = _ends_given_middle(resampled[..., order, :][..., order])
        loadings.append(loading)
        tails.append((1 + (~(np.abs(theirs) > np.abs(own))).sum(0)) / (1 + len(resampled)))
    # One factor reproduces any three correlations whose squared loadings lie between 0 and 1.
    low, high = percentile_interval(np.stack(loadings, axis=1))
    fits = ((low <= 1) & (high >= 0)).all(0)
    return columns | {"common_factor_fits": fits, "order_p": np.max(tails, axis=0)}


def _ends_given_middle(moments: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give the ends' partial correlation, and the middle's squared loading on a common factor."""
    first, second, ends = (
        moments[..., i, j] / np.sqrt(moments[..., i, i] * moments[..., j, j])
        for i, j in ((0, 1), (1, 2), (0, 2))
    )
    left = (ends - first * second) / np.sqrt((1 - first**2) * (1 - second**2))
    return left, first * second / ends


def _partial_moments(columns: np.ndarray, counts: np.ndarray, dlvs: int) -> np.ndarray:
    """[resamples, dlvs, 3, 3]: cross-products of the chain, refitting the confounds each time."""
    gram = (columns.T * counts[:, None, :]) @ columns
    c = columns.shape[1] - 3 * dlvs
    # The tiny ridge stands in for a pseudo-inverse when a resample misses a whole site.
    slopes = np.linalg.solve(gram[:, :c, :c] + 1e-10 * np.eye(c), gram[:, :c, c:])
    left = gram[:, c:, c:] - gram[:, c:, :c] @ slopes
    return np.einsum("ridjd->rdij", left.reshape(-1, 3, dlvs, 3, dlvs)).copy()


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
