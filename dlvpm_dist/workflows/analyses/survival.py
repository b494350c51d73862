"""Survival: Cox models on the DLVs, on the clinical covariates, and on comparators' scores."""

from contextlib import suppress

import pandas as pd

from dlvpm_dist.analysis.concordance import concordance
from dlvpm_dist.analysis.design import clear_confounds, numeric_design
from dlvpm_dist.analysis.events import survival_outcome
from dlvpm_dist.analysis.kaplan_meier import kaplan_meier
from dlvpm_dist.analysis.scores import Scores, consensus_scores, view_scores
from dlvpm_dist.analysis.survival import (
    cross_validated_risk,
    hazard_ratios,
    require_events,
    risk_scores,
)
from dlvpm_dist.config.analyses import Survival, method_title
from dlvpm_dist.errors import UserError, import_extra
from dlvpm_dist.report import charts
from dlvpm_dist.report.parts import MOST_DLVS_SHOWN, Figure, Part, Section, Table
from dlvpm_dist.report.wording import dlv_title, intervals, p_value, p_values
from dlvpm_dist.workflows.analyses import Tables
from dlvpm_dist.workflows.finished_run import OURS, FinishedRun

ALSO_READS = ("compare.",)
_RISK = "Predicted risk"
_EVENTS_PER_TERM = 10


def check(run: FinishedRun, settings: Survival) -> None:
    import_extra("lifelines", "analysis")
    outcome, covariates = _outcome(run, settings), run.columns(settings.covariates)
    if settings.covariates:
        outcome = outcome[outcome.index.isin(covariates.dropna().index)]
    if not run.applied and settings.patients == "test":
        outcome = outcome[outcome.index.isin(run.cohort.patients[run.cohort.layout.n_training :])]
    require_events(outcome, 0)
    if not run.applied:
        clinical_terms = numeric_design(covariates.reindex(outcome.index)).shape[1]
        require_events(outcome, run.job.model.n_dlvs + clinical_terms + 1)


def analyze(run: FinishedRun, settings: Survival) -> Tables:
    outcome, confounds = _outcome(run, settings), run.confounds(settings.confounds)
    covariates = run.columns(settings.covariates) if settings.covariates else None

    def averaged(scores: Scores) -> pd.DataFrame:
        return consensus_scores({v: view_scores(scores, v) for v in settings.views or scores})

    def risk(method: str, covariates: pd.DataFrame | None, with_dlvs: bool = True) -> pd.Series:
        scores, train = run.for_prediction(settings, method)
        dlvs = averaged(scores) if with_dlvs else averaged(scores)[[]]
        if train is None:
            return cross_validated_risk(dlvs, outcome, covariates, confounds, seed=run.seed)
        return risk_scores(dlvs, outcome, train, covariates, confounds)

    def ratios_of(method: str) -> pd.DataFrame:
        return hazard_ratios(
            averaged(run.held_out(settings, method)), outcome, covariates, confounds
        )

    ratios, risks = {OURS: ratios_of(OURS)}, {method_title(OURS): risk(OURS, None)}
    if covariates is not None:
        risks["DLVPM and covariates"] = risk(OURS, covariates)
        risks["Covariates alone"] = risk(OURS, covariates, with_dlvs=False)
    for method in run.methods(settings)[1:]:
        risks[method_title(method)] = risk(method, None)
        # A comparator whose scores repeat each other has a risk, but no ratio for each.
        with suppress(UserError):
            ratios[method] = ratios_of(method)

    dlvs = averaged(run.held_out(settings))
    dlvs = clear_confounds(dlvs, confounds, dlvs.index).iloc[:, :MOST_DLVS_SHOWN]
    splitters = {_RISK: risks[method_title(OURS)], **dict(dlvs.items())}
    curves = {name: kaplan_meier(by, outcome, settings.groups) for name, by in splitters.items()}
    return {
        "hazard_ratios": _stacked(ratios, "method"),
        "concordance": concordance(pd.DataFrame(risks), outcome, seed=run.seed),
        "kaplan_meier": _stacked(curves, "score").assign(time_column=settings.time),
    }


def show(tables: Tables) -> Section:
    ratios, accuracy = tables["hazard_ratios"], tables["concordance"]
    ratios = ratios[ratios["method"] == OURS]
    terms = ratios["term"].where(ratios["fdr"].isna(), ratios["term"].map(dlv_title))
    bounds = ratios[["hazard_ratio", "low", "high"]].to_numpy()[:30]
    c_indices = accuracy[["c_index", "low", "high"]].to_numpy()
    parts: list[Part] = [
        Figure("Hazard ratios", charts.forest(terms[:30], bounds, "Hazard ratio", 1, log=True)),
        Figure("Held-out C-index", charts.forest(accuracy["model"], c_indices, "C-index", 0.5)),
    ]
    cox = {
        "Term": terms,
        "Hazard ratio": intervals(ratios, "hazard_ratio"),
        "p": p_values(ratios["p"]),
        "FDR": p_values(ratios["fdr"]),
        "Proportional hazards p": p_values(ratios["proportional_p"]),
    }
    against = {
        "Model": accuracy["model"],
        "C-index": intervals(accuracy, "c_index"),
        "Difference from DLVPM": intervals(accuracy, "difference", "difference_"),
    }
    parts += [Table(cox, "The Cox model", True), Table(against, "C-indices, paired", True)]
    for score, steps in tables["kaplan_meier"].groupby("score", sort=False):
        curves = {
            f"{group} (n = {rows['at_risk'].max():,})": rows.rename(
                columns={"time": "x", "survival": "y"}
            )[["x", "y", "low", "high"]]
            for group, rows in steps.groupby("group", sort=False)
        }
        first = steps.iloc[0]
        plot = charts.lines(curves, first["time_column"], "Share without the event", steps=True)
        title = score if score == _RISK else dlv_title(score)
        parts.append(Figure(f"{title}: log-rank p = {p_value(first['logrank_p'])}", plot, True))
    patients, events, joint_p = ratios.iloc[0][["patients", "events", "joint_p"]]
    beyond = " beyond the covariates" if ratios["fdr"].isna().any() else ""
    few = bool(events < _EVENTS_PER_TERM * len(ratios))
    return Section(
        "Survival",
        f"The DLVs rank patients' risk with a held-out C-index of {against['C-index'][0]}, where "
        f"0.5 is chance. Tested together{beyond}, they give p = {p_value(joint_p)} "
        f"({events:,} events in {patients:,} patients)."
        + few
        * f" That is few events for {len(ratios)} terms, so read single ratios with care.",
        "A hazard ratio above 1 means earlier events, for each standard deviation of a DLV or each "
        "unit of a covariate; an arrow marks an interval that runs off the axis. The C-index is "
        "the share of pairs of patients put in the right order by a Cox model fitted on others. "
        "Kaplan-Meier curves split patients into equal groups, with no search for a cut-point.",
        parts,
    )


def _outcome(run: FinishedRun, settings: Survival) -> pd.DataFrame:
    columns = run.columns([settings.time, settings.event])
    return survival_outcome(columns, settings.time, settings.event, settings.event_values)


def _stacked(pages: Tables, key: str) -> pd.DataFrame:
    return pd.concat(pages, names=[key, None]).reset_index(key).reset_index(drop=True)
