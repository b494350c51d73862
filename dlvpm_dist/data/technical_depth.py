"""Sequencing depth as a confound of its own view.

Scaling to a common depth leaves a trace: a shallow sample has more zeros and more noise. If a
linked view shares that depth, the trace becomes a DLV. Yet depth is partly biology, since a
monocyte has more RNA than a T cell. So only *technical* depth is removed: the log depth, less what
the sample's proportions predict of it. On average, proportions do not depend on the depth.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from pydantic import BaseModel

from dlvpm_dist import constants
from dlvpm_dist.data.blocks import Block, dense, take_columns
from dlvpm_dist.data.confound_coding import NumericCoding
from dlvpm_dist.data.counts import DepthScaling
from dlvpm_dist.data.feature_names import match_features
from dlvpm_dist.data.matrix import Matrix, Piece

_MOST_PREDICTORS = 256
_PENALTIES = np.logspace(-3, 4, 15)
_MOST_KNOTS = 6


class TechnicalDepth(BaseModel):
    features: list[str]
    """The most abundant, whose scaled counts predict the log depth."""
    means: list[float]
    weights: list[float]
    reach: float
    """The prediction stays within this, as it did in nearly all the samples fitted."""
    coding: NumericCoding

    @classmethod
    def fit(cls, features: list[str], rows: np.ndarray) -> tuple[TechnicalDepth, np.ndarray]:
        """From some rows of `depths_and_abundances`. Also returns their technical depths."""
        depths, means = rows[:, 0], np.ma.masked_invalid(rows[:, 1:]).mean(0).filled(0)
        spreads = np.sqrt(means.clip(1e-12))
        scaled = np.nan_to_num(rows[:, 1:] - means) / spreads
        weights, predicted = ridge_leaving_one_out(scaled, depths)
        reach = float(np.quantile(np.abs(predicted), 0.995))
        technical = depths - predicted.clip(-reach, reach)
        coding = NumericCoding.fit("depth", technical, _MOST_KNOTS)
        weights = (weights / spreads).tolist()
        return cls(
            features=features, means=means.tolist(), weights=weights, reach=reach, coding=coding
        ), technical

    def coded(self, rows: np.ndarray) -> np.ndarray:
        """float32 [rows, coding.width], from rows of `depths_and_abundances`."""
        predicted = np.nan_to_num(rows[:, 1:] - self.means) @ self.weights
        technical = rows[:, 0] - predicted.clip(-self.reach, self.reach)
        # Beyond the depths of training, nothing is known of the effect.
        knots = self.coding.knots
        return self.coding.coded(technical.clip(knots[0], knots[-1])).astype(np.float32)


def most_abundant(scaling: DepthScaling) -> list[str]:
    order = np.argsort(-scaling.expected, kind="stable")[:_MOST_PREDICTORS]
    return [scaling.features[i] for i in order]


def depths_and_abundances(matrix: Matrix, scaling: DepthScaling, features: list[str]) -> Matrix:
    """Each sample's log depth relative to the median, and then its scaled counts of `features`."""
    factors_of, columns = scaling.factors_for(matrix), match_features(features, matrix.features)
    pieces = [Piece(p.samples, partial(_read, p.read, factors_of, columns)) for p in matrix.pieces]
    return Matrix(["", *features], pieces)


def _read(
    read: Callable[[], Block], factors_of: Callable[[Block], np.ndarray], columns: np.ndarray
) -> np.ndarray:
    block = read()
    factors = factors_of(block)[:, None]
    counts = np.where(columns >= 0, dense(take_columns(block, columns.clip(0))), np.nan)
    return np.hstack([-np.log(factors), counts * factors])


def is_shared(technical: np.ndarray, predictors: Sequence[np.ndarray]) -> bool:
    """Whether a linked view predicts the technical depth well enough for it to become a DLV.

    `predictors` has each linked view's columns for the same samples, with NaN where it is absent.
    """
    for columns in predictors:
        has = ~np.isnan(columns[:, 0]) & ~np.isnan(technical)
        if has.sum() > 10 and technical[has].std() > 1e-3:
            predicted = ridge_leaving_one_out(columns[has] - columns[has].mean(0), technical[has])[
                1
            ]
            explained = 1 - np.var(technical[has] - predicted) / np.var(technical[has])
            if explained > max(constants.SHARED_DEPTH**2, 10 / has.sum()):
                return True
    return False


def ridge_leaving_one_out(centred: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weights of the best ridge regression, and each row's prediction from the other rows."""
    target, centred = target - target.mean(), centred.astype(np.float64)
    squares, axes = np.linalg.eigh(centred.T @ centred)
    squares, scores = squares.clip(0), centred @ axes
    inverses = 1 / (squares[:, None] + _PENALTIES * max(squares.mean(), 1e-30))
    slopes = inverses * (target @ scores)[:, None]
    slack = (1 - 1 / len(target) - np.square(scores) @ inverses).clip(1e-9)
    errors = (target[:, None] - scores @ slopes) / slack
    best = np.square(errors).mean(0).argmin()
    return axes @ slopes[:, best], target - errors[:, best]
