"""Kaplan-Meier curves of patients grouped by a score."""

import numpy as np
import pandas as pd

from dlvpm_dist.analysis.scores import shared_patients
from dlvpm_dist.errors import UserError, import_extra

GROUP_NAMES = {2: ["low", "high"], 3: ["low", "middle", "high"], 4: ["Q1", "Q2", "Q3", "Q4"]}


def kaplan_meier(score: pd.Series, outcome: pd.DataFrame, groups: int = 2) -> pd.DataFrame:
    """Return the steps of each group's survival curve, with 95% bands and the log-rank p.

    Groups are quantiles of the score, a DLV or a held-out risk: no cut-point is searched for.
    """
    lifelines = import_extra("lifelines", "analysis")
    if groups not in GROUP_NAMES:
        raise UserError(f"Kaplan-Meier curves take 2, 3 or 4 groups, not {groups}.")
    patients = shared_patients({"the scores": score.dropna(), "the survival data": outcome})
    score, outcome = score.loc[patients], outcome.loc[patients]
    member = np.searchsorted(score.quantile(np.arange(1, groups) / groups), score)
    if len(set(member)) < 2:
        raise UserError(f"'{score.name}' has too few distinct values to split patients by.")

    curves = []
    for group, rows in outcome.groupby(member):
        fit = lifelines.KaplanMeierFitter().fit(rows["time"], rows["event"])
        steps = {
            "group": GROUP_NAMES[groups][group],
            "time": fit.timeline,
            "survival": fit.survival_function_.iloc[:, 0],
            "low": fit.confidence_interval_.iloc[:, 0],
            "high": fit.confidence_interval_.iloc[:, 1],
            "at_risk": fit.event_table["at_risk"],
            "events": fit.event_table["observed"],
            "censored": fit.event_table["censored"],
        }
        curves.append(pd.DataFrame(steps))
    test = lifelines.statistics.multivariate_logrank_test(outcome["time"], member, outcome["event"])
    return pd.concat(curves, ignore_index=True).assign(logrank_p=test.p_value)
