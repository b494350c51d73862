"""Harrell's C-index, with intervals that are paired between risk scores."""

from functools import partial

import numpy as np
import pandas as pd

from dlvpm_dist.analysis.resampling import bootstrap, paired_summary, require_draws
from dlvpm_dist.analysis.scores import shared_patients
from dlvpm_dist.errors import UserError

EVENTS_AT_ONCE = 256


def concordance(
    risks: pd.DataFrame | pd.Series, outcome: pd.DataFrame, resamples: int = 2_000, seed: int = 0
) -> pd.DataFrame:
    """Return Harrell's C for each column of held-out risks, and its difference from the first's."""
    require_draws(resamples, "resamples")
    risks = pd.DataFrame(risks).dropna()
    patients = shared_patients({"the risk scores": risks, "the survival data": outcome})
    values = risks.loc[patients].to_numpy(float)
    time = outcome.loc[patients, "time"].to_numpy(float)
    event = outcome.loc[patients, "event"].to_numpy(bool)

    statistic = partial(_weighted_c, values, time, event)
    estimate, draws = bootstrap(statistic, len(patients), resamples, seed)
    if np.isnan(estimate).any():
        raise UserError(
            f"None of these {len(patients)} patients had an event while another was still "
            "followed, so there is no C-index. Use more patients, such as out-of-fold scores."
        )
    table = paired_summary("c_index", estimate, draws)
    table.insert(0, "model", risks.columns)
    return table.assign(patients=len(patients), events=int(event.sum()))


def _weighted_c(
    risks: np.ndarray, time: np.ndarray, event: np.ndarray, counts: np.ndarray
) -> np.ndarray:
    """Compute C-indices [resamples, models], where a pair counts as often as it was drawn."""
    agreeing, pairs = np.zeros((len(counts), risks.shape[1])), np.zeros((len(counts), 1))
    failures = np.flatnonzero(event)
    for start in range(0, len(failures), EVENTS_AT_ONCE):
        first = failures[start : start + EVENTS_AT_ONCE]
        outlives = (time[:, None] > time[first]) | (time[:, None] == time[first]) & ~event[:, None]
        pairs[:, 0] += (counts @ outlives * counts[:, first]).sum(axis=1)
        for model, risk in enumerate(risks.T):
            credit = outlives * (1 + np.sign(risk[first] - risk[:, None])) / 2
            agreeing[:, model] += (counts @ credit * counts[:, first]).sum(axis=1)
    return agreeing / np.where(pairs > 0, pairs, np.nan)
