"""Ridge-penalised softmax, least-squares and Cox regression, as one solver with three losses."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import scipy

# For inputs whose mean squared length is 1.
_PENALTIES = np.geomspace(1000, 0.001, 13)


@dataclass(frozen=True)
class Likelihood:
    """The outcomes of some samples. Called on linear predictors [samples, outputs], it gives the
    negative log likelihood and its gradient."""

    kind: str
    values: np.ndarray
    """By kind: `label` has indicators, `number` z-scores, and `time` the times and the events."""

    def __getitem__(self, rows: np.ndarray) -> Likelihood:
        return Likelihood(self.kind, self.values[rows])

    @property
    def base(self) -> np.ndarray:
        """The linear predictor of a sample of which nothing is known."""
        return np.log(self.values.mean(0).clip(1e-6)) if self.kind == "label" else np.zeros(1)

    def __call__(self, predictors: np.ndarray) -> tuple[float, np.ndarray]:
        if self.kind == "label":
            logs = scipy.special.log_softmax(predictors, 1)
            return -(self.values * logs).sum(), np.exp(logs) - self.values
        if self.kind == "number":
            return np.square(predictors - self.values).sum() / 2, predictors - self.values
        times, events = self.values.T
        logs = (predictors[:, 0] - predictors.max()).clip(-300)
        hazard, at_risk = breslow(times, events, np.exp(logs))
        return events @ (np.log(at_risk) - logs), (np.exp(logs) * hazard - events)[:, None]


def breslow(times: np.ndarray, events: np.ndarray, risks: np.ndarray) -> tuple[np.ndarray, ...]:
    """Give the baseline cumulative hazard, and the sum of the risks left, at each sample's time."""
    rank = np.unique(times, return_inverse=True)[1]
    at_risk = np.bincount(rank, risks)[::-1].cumsum()[::-1]
    return (np.bincount(rank, events) / at_risk).cumsum()[rank], at_risk[rank]


def cross_validated_ridge(
    inputs: Callable[[np.ndarray], np.ndarray], likelihood: Likelihood, folds: Sequence[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Fit with the penalty that suits the folds, each of which marks the rows that it leaves out.

    `inputs` makes all rows' inputs from the outcomes of those marked, and is last called with all.
    Gives the weights, whose first row is the intercept, and the held-out linear predictors.
    """
    judged = np.any(folds, 0)
    *designs, whole = (
        np.column_stack([np.ones(len(judged)), inputs(~fold)]) for fold in (*folds, judged & False)
    )
    fits, tried = [_start(x, likelihood) for x in designs], []
    for penalty in _PENALTIES:
        held_out = np.full((len(judged), len(likelihood.base)), np.nan)
        for number, (x, fold) in enumerate(zip(designs, folds, strict=True)):
            fits[number] = _ridge(x[~fold], likelihood[~fold], penalty, fits[number])
            held_out[fold] = x[fold] @ fits[number]
        tried.append((likelihood[judged](held_out[judged])[0], penalty, held_out))
        _, best, predictors = min(tried, key=lambda one: one[0])
        if penalty < min(best, 10) / 5:
            break
    return _ridge(whole, likelihood, best, _start(whole, likelihood)), predictors


def _start(design: np.ndarray, likelihood: Likelihood) -> np.ndarray:
    return np.outer(np.arange(design.shape[1]) == 0, likelihood.base)


def _ridge(x: np.ndarray, likelihood: Likelihood, penalty: float, start: np.ndarray) -> np.ndarray:
    penalties = np.append(0, np.full(x.shape[1] - 1, penalty))[:, None]
    # Principal components are orthogonal, so their sizes are all the preconditioning needed.
    scale = (np.square(x).sum(0)[:, None] / 10 + penalties) ** -0.5

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights = flat.reshape(start.shape) * scale
        loss, gradient = likelihood(x @ weights)
        gradient = (x.T @ gradient + penalties * weights) * scale
        return loss + (penalties * weights**2).sum() / 2, gradient.ravel()

    fit = scipy.optimize.minimize(
        objective, (start / scale).ravel(), jac=True, method="L-BFGS-B", tol=1e-6
    )
    return fit.x.reshape(start.shape) * scale


def pooled(evidence: np.ndarray, parameters: np.ndarray) -> np.ndarray:
    """Pool sources' evidence [sources, samples, outputs], which is NaN where a sample lacks one.

    `parameters` holds each source's weight, and then how far they overlap: at 1 their evidence is
    averaged, and at 0 it adds up. A lone source counts as it is.
    """
    weights, overlap = parameters[:-1, None] * ~np.isnan(evidence[..., 0]), parameters[-1]
    divisor = weights.sum(0) ** overlap * weights.max(0) ** (1 - overlap)
    total = (weights[..., None] * np.nan_to_num(evidence)).sum(0)
    return total / np.where(divisor > 0, divisor, np.nan)[:, None]


def fit_pooling(evidence: np.ndarray, likelihood: Likelihood, base: np.ndarray) -> np.ndarray:
    """Find the parameters of `pooled` that suit held-out evidence."""
    has = ~np.isnan(evidence[..., 0]).all(0)
    evidence, likelihood = evidence[:, has], likelihood[has]
    return scipy.optimize.minimize(
        lambda parameters: likelihood(base + pooled(evidence, parameters))[0],
        np.full(len(evidence) + 1, 0.7),
        bounds=[(0.01, 1)] * len(evidence) + [(0, 1)],
        tol=1e-5,
    ).x
