"""Resampling and multiple testing, shared by the analyses."""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
import scipy

from dlvpm_dist.errors import UserError


def require_draws(draws: int, name: str) -> None:
    if draws < 19:
        raise UserError(f"{draws} {name} cannot reach p = 0.05. Ask for at least 19, better 1,000.")


def block_sizes(total: int, cells_each: int, most_cells: int = 4_000_000) -> Iterator[int]:
    """Split draws into blocks of bounded memory."""
    size = max(1, most_cells // cells_each)
    return (min(size, total - start) for start in range(0, total, size))


def bootstrap(
    statistic: Callable[[np.ndarray], np.ndarray],
    n_samples: int,
    resamples: int,
    seed: int,
    cells_each: int | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Give a statistic's estimate, and its draws [resamples, ...].

    It takes counts [resamples, samples] of how often each sample is drawn, and holds about
    `cells_each` numbers for each resample.
    """
    random, draws = np.random.default_rng(seed), []
    for size in block_sizes(resamples, cells_each or n_samples):
        drawn = random.integers(n_samples, size=(size, n_samples))
        drawn += n_samples * np.arange(size)[:, None]
        counts = np.bincount(drawn.ravel(), minlength=drawn.size).reshape(drawn.shape)
        draws.append(statistic(counts.astype(float)))
    return statistic(np.ones((1, n_samples)))[0], np.concatenate(draws)


def percentile_interval(draws: np.ndarray) -> np.ndarray:
    """Give the central 95% of the draws along the first axis, as [2, ...]."""
    return np.nanpercentile(draws, [2.5, 97.5], axis=0)


def bootstrap_p(draws: np.ndarray) -> np.ndarray:
    """The two-sided p-value at which a percentile interval just reaches zero."""
    tail = np.minimum((draws <= 0).sum(axis=0), (draws >= 0).sum(axis=0))
    return np.minimum(1, 2 * (tail + 1) / (np.isfinite(draws).sum(axis=0) + 1))


def paired_summary(name: str, estimates: np.ndarray, draws: np.ndarray) -> pd.DataFrame:
    """A row for each method in draws [resamples, methods], set against the first method."""
    table = pd.DataFrame({name: estimates})
    table["low"], table["high"] = percentile_interval(draws)
    table["difference"] = estimates - estimates[0]
    table["difference_low"], table["difference_high"] = percentile_interval(draws - draws[:, :1])
    table["p"] = bootstrap_p(draws - draws[:, :1])
    table.loc[0, "difference":] = np.nan
    return table


def correlation_p(r: np.ndarray, degrees_of_freedom: np.ndarray | float) -> np.ndarray:
    """The two-sided p-value of a correlation's t-test."""
    return scipy.stats.beta.cdf(np.clip(1 - r**2, 0, 1), degrees_of_freedom / 2, 0.5)


def false_discovery_rates(p: np.ndarray) -> np.ndarray:
    """Benjamini-Hochberg adjusted p-values. Tests that could not be made are not counted."""
    adjusted = np.full(p.shape, np.nan)
    tested = np.isfinite(p)
    if tested.any():
        adjusted[tested] = scipy.stats.false_discovery_control(p[tested])
    return adjusted


def stratified_folds(labels: pd.Series, folds: int, seed: int) -> list[np.ndarray]:
    """List the positions of each fold's training samples."""
    from sklearn.model_selection import StratifiedKFold

    splitter = StratifiedKFold(folds, shuffle=True, random_state=seed)
    return [training for training, _ in splitter.split(labels, labels)]


def row_groups(rows: np.ndarray) -> list[np.ndarray]:
    """The positions of each distinct row."""
    groups: dict[bytes, list[int]] = {}
    for position, row in enumerate(rows):
        groups.setdefault(row.tobytes(), []).append(position)
    return [np.array(positions) for positions in groups.values()]
