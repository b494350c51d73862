"""Cox models on DLVs. `outcome` is what `events.survival_outcome` returns.

Confounds are regressed out of the DLVs, because dozens of site terms would swamp the events.
Clinical covariates are terms of the model.
"""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.model_selection import StratifiedKFold

from dlvpm_dist.analysis.design import clear_confounds, numeric_design
from dlvpm_dist.analysis.inference import false_discovery_rates
from dlvpm_dist.analysis.scores import shared_patients
from dlvpm_dist.errors import UserError, import_extra, some

FEWEST_EVENTS = 5
# Keeps a prediction finite when some level of a covariate has no events.
RISK_PENALTY = 0.01


def hazard_ratios(
    dlvs: pd.DataFrame,
    outcome: pd.DataFrame,
    covariates: pd.DataFrame | None = None,
    confounds: pd.DataFrame | None = None,
) -> pd.DataFrame:
    """One row for each term of one Cox model, with Efron's ties and 95% Wald intervals.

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
            "joint_p": stats.chi2.sf(gain, is_dlv.sum()),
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
    """Out-of-fold risk within one cohort, such as one that a model was applied to."""
    patients = shared_patients({"the scores": dlvs, "the survival data": outcome})
    require_events(outcome.loc[patients], folds)
    splits = StratifiedKFold(folds, shuffle=True, random_state=seed)
    return pd.concat(
        risk_scores(dlvs.loc[patients], outcome, patients[train], covariates, confounds)
        for train, _ in splits.split(patients, outcome.loc[patients, "event"])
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
