"""Cox models on DLVs. `outcome` is what `events.survival_outcome` returns.

Confounds are regressed out of the DLVs, because dozens of site terms would swamp the events.
Clinical covariates are terms of the model.
"""

import warnings
from contextlib import suppress
from typing import Annotated, Any

import numpy as np
import pandas as pd
import scipy
from pydantic import Field

from dlvpm_dist.analysis.base import Inference, Tables, stacked
from dlvpm_dist.analysis.concordance import concordance
from dlvpm_dist.analysis.design import clear_confounds, numeric_design
from dlvpm_dist.analysis.finished_run import FinishedRun
from dlvpm_dist.analysis.kaplan_meier import kaplan_meier
from dlvpm_dist.analysis.resampling import false_discovery_rates, stratified_folds
from dlvpm_dist.analysis.scores import (
    Scores,
    consensus_scores,
    per_patient,
    shared_patients,
    view_scores,
)
from dlvpm_dist.config.comparators import OURS, method_title
from dlvpm_dist.config.section import Names
from dlvpm_dist.data.events import survival_outcome
from dlvpm_dist.errors import UserError, import_extra, some
from dlvpm_dist.report import charts
from dlvpm_dist.report.chart import Chart
from dlvpm_dist.report.parts import MOST_DLVS_SHOWN, Figure, Part, Section, Table
from dlvpm_dist.report.wording import dlv_title, intervals, p_value, p_values

FEWEST_EVENTS = 5
# Keeps a prediction finite when some level of a covariate has no events.
RISK_PENALTY = 0.01
_RISK = "Predicted risk"
_EVENTS_PER_TERM = 10
_RATIOS = ["method", "term", "hazard_ratio", "low", "high", "p", "fdr", "joint_p"]


class Survival(Inference):
    on_applied = True

    time: str
    """The clinical column of follow-up times."""
    event: str
    """The clinical column that says whether the event was seen."""
    follow_up: str | None = None
    """The column of times for censored patients who have none in `time`, as in GDC's files.
    Default: found by a name such as days_to_last_follow_up."""
    event_values: Names | None = None
    """The values of `event` that mean it was seen. Needed only where the coding is unclear."""
    covariates: Names = ()
    """Clinical columns that enter the model beside the DLVs."""
    views: Names = ()
    """The views whose DLVs are averaged. Default: all that a sample has."""
    groups: Annotated[int, Field(ge=2, le=4)] = 2
    """The number of equal groups in a Kaplan-Meier plot."""

    def clinical_columns(self) -> list[str]:
        return [self.time, self.event, *filter(None, [self.follow_up]), *self.covariates]

    def check(self, run: FinishedRun) -> None:
        super().check(run)
        import_extra("lifelines", "analysis")
        outcome, covariates = self._outcome(run), run.columns(self.covariates)
        if self.covariates:
            outcome = outcome[outcome.index.isin(covariates.dropna().index)]
        if self.uses_test(run):
            test = run.cohort.layout.test
            outcome = outcome[outcome.index.isin(run.cohort.patients[test.start : test.stop])]
        require_events(outcome, 0)
        if not run.applied:
            clinical_terms = numeric_design(covariates.reindex(outcome.index)).shape[1]
            require_events(outcome, run.job.model.n_dlvs + clinical_terms + 1)

    def tables(self, run: FinishedRun) -> Tables:
        outcome, confounds = self._outcome(run), run.confounds(self.confounds)
        covariates = run.columns(self.covariates) if self.covariates else None

        def averaged(scores: Scores) -> pd.DataFrame:
            means = consensus_scores({v: view_scores(scores, v) for v in self.views or scores})
            return per_patient(means, run.patient_of)

        def risk(method: str, covariates: pd.DataFrame | None, with_dlvs: bool = True) -> pd.Series:
            scores, train = self.for_prediction(run, method)
            dlvs = averaged(scores) if with_dlvs else averaged(scores)[[]]
            if train is None:
                return cross_validated_risk(dlvs, outcome, covariates, confounds, seed=run.seed)
            return risk_scores(dlvs, outcome, train, covariates, confounds)

        dlvs = averaged(self.held_out(run))[list(self.chosen_dlvs(run))]
        ratios, risks = {}, {method_title(OURS): risk(OURS, None)}
        if dlvs.shape[1]:
            ratios[OURS] = hazard_ratios(dlvs, outcome, covariates, confounds)
        if covariates is not None:
            risks["DLVPM and covariates"] = risk(OURS, covariates)
            risks["Covariates alone"] = risk(OURS, covariates, with_dlvs=False)
        for method in run.comparators:
            risks[method_title(method)] = risk(method, None)
            # A comparator whose scores repeat each other has a risk, but no ratio for each.
            with suppress(UserError):
                theirs = averaged(self.held_out(run, method))
                ratios[method] = hazard_ratios(theirs, outcome, covariates, confounds)

        dlvs = clear_confounds(dlvs, confounds, dlvs.index).iloc[:, :MOST_DLVS_SHOWN]
        splitters = {_RISK: risks[method_title(OURS)], **dict(dlvs.items())}
        curves = {name: kaplan_meier(by, outcome, self.groups) for name, by in splitters.items()}
        return {
            "hazard_ratios": stacked(ratios, "method") if ratios else pd.DataFrame(columns=_RATIOS),
            "concordance": concordance(pd.DataFrame(risks), outcome, seed=run.seed).assign(
                validation=self.validation(run), coding=outcome.attrs["coding"]
            ),
            "kaplan_meier": stacked(curves, "score").assign(time_column=self.time),
        }

    @staticmethod
    def section(tables: Tables) -> Section:
        ratios, accuracy = tables["hazard_ratios"], tables["concordance"]
        finding, parts = _cox_model(ratios[ratios["method"] == OURS])
        c_indices, ours = accuracy[["c_index", "low", "high"]].to_numpy(), accuracy.iloc[0]
        against = {
            "Model": accuracy["model"],
            "C-index": intervals(accuracy, "c_index"),
            "Difference from DLVPM": intervals(accuracy, "difference", "difference_"),
        }
        parts.insert(
            1, Figure("C-index", charts.forest(accuracy["model"], c_indices, "C-index", 0.5))
        )
        parts.append(Table(against, "C-indices, paired", True))
        for score, steps in tables["kaplan_meier"].groupby("score", sort=False):
            first = steps.iloc[0]
            plot = charts.kaplan_meier(steps, first["time_column"])
            title = score if score == _RISK else dlv_title(score)
            parts.append(Figure(f"{title}: log-rank p = {p_value(first['logrank_p'])}", plot, True))
        return Section(
            "Survival",
            f"The model ranks risk with a C-index of {against['C-index'][0]}, where 0.5 is chance "
            f"({ours['events']:,} events in {ours['patients']:,} patients; {ours['validation']}). "
            f"{finding} {ours['coding']}",
            "A hazard ratio above 1 means earlier events, for each standard deviation of a DLV or "
            "each unit of a covariate; an arrow marks an interval that runs off the axis. The "
            "C-index is the share of pairs of patients put in the right order by a Cox model of "
            "all the DLVs, fitted on other patients. Kaplan-Meier curves split patients into "
            "equal groups, with no search for a cut-point; a tick marks a censored patient.",
            parts,
        )

    def _outcome(self, run: FinishedRun) -> pd.DataFrame:
        run.columns([self.time, self.event])
        return survival_outcome(
            run.clinical, self.time, self.event, self.event_values, self.follow_up
        )


def ratio_chart(ratios: pd.DataFrame) -> Chart:
    bounds = ratios[["hazard_ratio", "low", "high"]].to_numpy()[:30]
    return charts.forest(_titles(ratios)[:30], bounds, "Hazard ratio", 1, log=True)


def _titles(ratios: pd.DataFrame) -> pd.Series:
    return ratios["term"].where(ratios["fdr"].isna(), ratios["term"].map(dlv_title))


def _cox_model(ratios: pd.DataFrame) -> tuple[str, list[Part]]:
    if ratios.empty:
        return "No DLV holds up, so none is given a hazard ratio.", []
    columns = {
        "Term": _titles(ratios),
        "Hazard ratio": intervals(ratios, "hazard_ratio"),
        "p": p_values(ratios["p"]),
        "FDR": p_values(ratios["fdr"]),
        "Proportional hazards p": p_values(ratios["proportional_p"]),
    }
    beyond = " beyond the covariates" if ratios["fdr"].isna().any() else ""
    finding = f"Tested together{beyond}, the DLVs give p = {p_value(ratios['joint_p'].iloc[0])}."
    if ratios["events"].iloc[0] < _EVENTS_PER_TERM * len(ratios):
        finding += f" The events are few for {len(ratios)} terms, so read single ratios with care."
    return finding, [
        Figure("Hazard ratios", ratio_chart(ratios)),
        Table(columns, "The Cox model", True),
    ]


def hazard_ratios(
    dlvs: pd.DataFrame,
    outcome: pd.DataFrame,
    covariates: pd.DataFrame | None = None,
    confounds: pd.DataFrame | None = None,
) -> pd.DataFrame:
    """Fit one Cox model with Efron's ties, and return each term's ratio and 95% Wald interval.

    A DLV's ratio is per standard deviation, and a covariate's per unit. `fdr` is over the DLVs.
    `joint_p` tests all the DLVs together, beyond the covariates, by the likelihood ratio.
    A small `proportional_p` says that the term's effect changes with time.
    """
    terms, patients = _terms(dlvs, outcome, covariates, confounds, dlvs.index)
    model, data = _fit(terms.loc[patients], outcome, penalty=0)
    summary, is_dlv = model.summary, terms.columns.isin(dlvs.columns)
    gain = model.log_likelihood_ratio_test().test_statistic
    if not is_dlv.all():
        without, _ = _fit(terms.loc[patients, ~is_dlv], outcome, penalty=0)
        gain = 2 * (model.log_likelihood_ - without.log_likelihood_)
    check = import_extra("lifelines.statistics", "analysis").proportional_hazard_test
    with np.errstate(over="ignore"):
        columns = {
            "term": terms.columns,
            "hazard_ratio": np.exp(summary["coef"]),
            "low": np.exp(summary["coef lower 95%"]),
            "high": np.exp(summary["coef upper 95%"]),
            "coef": summary["coef"],
            "se": summary["se(coef)"],
            "p": summary["p"],
            "fdr": false_discovery_rates(np.where(is_dlv, summary["p"], np.nan)),
            "proportional_p": check(model, data).summary["p"].reindex(summary.index),
            "joint_p": scipy.stats.chi2.sf(gain, is_dlv.sum()),
            "patients": len(data),
            "events": int(data["event"].sum()),
        }
    return pd.DataFrame(columns).reset_index(drop=True)


def risk_scores(
    dlvs: pd.DataFrame,
    outcome: pd.DataFrame,
    train: pd.Index,
    covariates: pd.DataFrame | None = None,
    confounds: pd.DataFrame | None = None,
) -> pd.Series:
    """Fit on the patients in `train`, and give the log relative hazard of all the others.

    With no columns in `dlvs`, this is the model of the covariates alone.
    """
    terms, patients = _terms(dlvs, outcome, covariates, confounds, train)
    model, _ = _fit(terms.loc[patients], outcome, RISK_PENALTY)
    others = terms[~terms.index.isin(train)] - terms.loc[patients].mean()
    return (others @ model.params_.to_numpy()).rename("risk")


def cross_validated_risk(
    dlvs: pd.DataFrame,
    outcome: pd.DataFrame,
    covariates: pd.DataFrame | None = None,
    confounds: pd.DataFrame | None = None,
    folds: int = 5,
    seed: int = 0,
) -> pd.Series:
    """Return out-of-fold risks within one cohort, such as one that a model was applied to."""
    patients = shared_patients({"the scores": dlvs, "the survival data": outcome})
    require_events(outcome.loc[patients], folds)
    return pd.concat(
        risk_scores(dlvs.loc[patients], outcome, patients[train], covariates, confounds)
        for train in stratified_folds(outcome.loc[patients, "event"], folds, seed)
    ).sort_index()


def _terms(
    dlvs: pd.DataFrame,
    outcome: pd.DataFrame,
    covariates: pd.DataFrame | None,
    confounds: pd.DataFrame | None,
    train: pd.Index,
) -> tuple[pd.DataFrame, pd.Index]:
    """The model's columns for everyone who has them all, and the patients to fit on."""
    dlvs = dlvs.dropna()
    if covariates is not None:
        covariates = covariates.dropna()
        dlvs = dlvs.loc[shared_patients({"the scores": dlvs, "the covariates": covariates})]
    fitted = dlvs[dlvs.index.isin(train)]
    patients = shared_patients({"the scores": fitted, "the survival data": outcome})
    cleared = clear_confounds(dlvs, confounds, patients)
    spread = cleared.loc[patients].std()
    terms = (cleared / spread).loc[:, spread > 1e-7 * fitted.std()]
    if covariates is not None:
        terms = terms.join(numeric_design(covariates.loc[terms.index]), rsuffix=" (clinical)")
    terms = terms.loc[:, terms.loc[patients].nunique() > 1]
    if terms.columns.empty:
        raise UserError("No DLV or covariate varies among the patients with survival data.")
    return terms, patients


def require_events(outcome: pd.DataFrame, needed: int) -> None:
    events, needed = int(outcome["event"].sum()), max(needed, FEWEST_EVENTS)
    if events < needed:
        raise UserError(
            f"These {len(outcome)} patients had {events} events, and this Cox model needs at "
            f"least {needed}. Use more patients, such as out-of-fold scores, or fewer terms."
        )


def _fit(terms: pd.DataFrame, outcome: pd.DataFrame, penalty: float) -> tuple[Any, pd.DataFrame]:
    lifelines = import_extra("lifelines", "analysis")
    require_events(outcome.loc[terms.index], 0 if penalty else terms.shape[1] + 1)
    standard = ((terms - terms.mean()) / terms.std()).to_numpy()
    repeats = np.abs(np.diag(np.linalg.qr(standard, mode="r"))) < 1e-6
    if not penalty and repeats.any():
        raise UserError(
            f"The Cox model's term {some(terms.columns[repeats])} repeats what earlier terms "
            "say. Leave it out."
        )
    # Neutral names keep users' text apart from `time`, `event` and lifelines' formulas.
    data = terms.set_axis([f"x{j}" for j in range(terms.shape[1])], axis=1).join(outcome)
    with warnings.catch_warnings():
        # A term that the events cannot pin down shows as an interval from 0 to infinity.
        warnings.simplefilter("ignore", RuntimeWarning)
        try:
            return lifelines.CoxPHFitter(penalizer=penalty).fit(data, "time", "event"), data
        except lifelines.exceptions.ConvergenceError as error:
            raise UserError(
                f"The Cox model on {some(terms.columns, 8)} did not converge. "
                "Merge rare levels of the covariates, or use fewer terms."
            ) from error
