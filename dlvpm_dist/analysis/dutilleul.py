"""Dutilleul's (1993) modified t-test for the correlation of two spatial fields.

With each field's correlation taken as constant within distance classes, the effective sample size
needs only each point's neighbour count and each field's Moran's I in every class. No n x n matrix
is ever formed.
"""

from itertools import combinations_with_replacement

import numpy as np
import pandas as pd
import scipy

from dlvpm_dist.analysis.design import Adjustment, confound_matrix
from dlvpm_dist.analysis.resampling import correlation_p, false_discovery_rates
from dlvpm_dist.errors import UserError

FEWEST_POINTS, MOST_POINTS = 20, 250_000
POINTS_AT_ONCE = 256
FIELD_CELLS_AT_ONCE = 20_000_000
CLASS_GROWTH, WIDEST_CLASS = 1.4, 1 / 13


def modified_t_test(
    x: pd.DataFrame,
    y: pd.DataFrame,
    coordinates: np.ndarray,
    classes: int | None = None,
    confounds: pd.DataFrame | None = None,
) -> pd.DataFrame:
    """Test each column of `x` against each column of `y`. Their rows are those of `coordinates`.

    By default the classes widen from the spacing of the points, so that short-range
    autocorrelation is seen. `classes=13` gives SpatialPack's equal-width classes instead.
    """
    points = np.asarray(coordinates, float)
    _check(x, y, points, classes)
    adjustment = Adjustment(confound_matrix(confounds, x.index))
    bounds, n = _class_bounds(points, classes), len(points)
    unit_x = adjustment.unit_residuals(x.to_numpy(float))
    r, effective = np.empty((2, x.shape[1], y.shape[1]))
    step = FIELD_CELLS_AT_ONCE // n
    for part in (slice(start, start + step) for start in range(0, y.shape[1], step)):
        unit = np.hstack([unit_x, adjustment.unit_residuals(y.iloc[:, part].to_numpy(float))])
        neighbours, moran = _correlogram(points, unit, bounds)
        varies, split = np.where(unit.any(axis=0), 1, np.nan), x.shape[1]
        r[:, part] = unit_x.T @ unit[:, split:] * np.outer(varies[:split], varies[split:])
        effective[:, part] = _effective_size(neighbours, moran[:, :split], moran[:, split:])

    freedom = effective.ravel() - 1 - adjustment.basis.shape[1]
    p = correlation_p(r.ravel(), np.maximum(freedom, 1e-9))
    table = {
        "x": x.columns.repeat(y.shape[1]),
        "y": np.tile(y.columns, x.shape[1]),
        "r": r.ravel(),
        "points": n,
        "dof": np.maximum(freedom, 0),
        "p": p,
        "fdr": false_discovery_rates(p),
        "pearson_p": correlation_p(r.ravel(), adjustment.degrees_of_freedom - 1),
    }
    return pd.DataFrame(table)


def _check(x: pd.DataFrame, y: pd.DataFrame, points: np.ndarray, classes: int | None) -> None:
    if points.shape != (len(x), 2) or not x.index.equals(y.index):
        raise UserError("The spatial test needs the same rows in both tables, each with an x, y.")
    if not FEWEST_POINTS <= len(points) <= MOST_POINTS:
        raise UserError(
            f"The spatial test takes {FEWEST_POINTS} to {MOST_POINTS:,} tiles, not "
            f"{len(points):,}. Use another magnification or region."
        )
    if not all(np.isfinite(np.asarray(values)).all() for values in (x, y, points)):
        raise UserError("The spatial test cannot use missing values. Drop those tiles first.")
    if not np.ptp(points, axis=0).any():
        raise UserError("All the tiles have the same position. Check their coordinates.")
    if classes is not None and not 1 <= classes <= 200:
        raise UserError(f"The spatial test takes 1 to 200 distance classes, not {classes}.")


def _class_bounds(points: np.ndarray, classes: int | None) -> np.ndarray:
    """Each class's upper bound, which belongs to it."""
    distinct = np.unique(points, axis=0)
    # Joggling lets Qhull take points that lie on one line.
    rim = (
        scipy.spatial.ConvexHull(distinct, qhull_options="QJ").vertices
        if len(distinct) > 3
        else slice(None)
    )
    diameter = scipy.spatial.distance.pdist(distinct[rim]).max()
    if classes is not None:
        return np.append(diameter * np.arange(1, classes) / classes, np.inf)
    bounds = [1.2 * np.median(scipy.spatial.KDTree(distinct).query(distinct, k=2)[0][:, 1])]
    while bounds[-1] < diameter:
        bounds.append(min(bounds[-1] * CLASS_GROWTH, bounds[-1] + diameter * WIDEST_CLASS))
    return np.append(bounds[:-1], np.inf)


def _compact_blocks(points: np.ndarray, rows: np.ndarray) -> list[np.ndarray]:
    if len(rows) <= POINTS_AT_ONCE:
        return [rows]
    along = points[rows, np.ptp(points[rows], axis=0).argmax()]
    halves = np.array_split(rows[np.argsort(along, kind="stable")], 2)
    return [block for half in halves for block in _compact_blocks(points, half)]


def _correlogram(
    points: np.ndarray, unit: np.ndarray, bounds: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Neighbour counts [points, classes] and Moran's I [classes, fields] of unit-length fields.

    Two compact blocks of points straddle only a few class bounds. For every larger bound all of
    their pairs are inside, and the sum over pairs is the product of the blocks' own sums.
    """
    blocks = _compact_blocks(points, np.arange(len(points)))
    coordinates = [points[rows] for rows in blocks]
    fields = [np.column_stack([np.ones(len(rows)), unit[rows]]) for rows in blocks]
    totals = [field.sum(axis=0) for field in fields]
    inside = [np.zeros((len(bounds), len(rows))) for rows in blocks]
    products = np.zeros((len(bounds), 1 + unit.shape[1]))
    limits = bounds**2
    for i, j in combinations_with_replacement(range(len(blocks)), 2):
        squared = scipy.spatial.distance.cdist(coordinates[i], coordinates[j], "sqeuclidean")
        first, whole = np.searchsorted(limits, [squared.min(), squared.max()])
        mirrored = i != j
        for k in range(first, whole):
            near = (squared <= limits[k]).astype(float)
            sums = near @ fields[j]
            products[k] += (1 + mirrored) * np.einsum("pf,pf->f", fields[i], sums)
            inside[i][k] += sums[:, 0]
            if mirrored:
                inside[j][k] += fields[i][:, 0] @ near
        products[whole:] += (1 + mirrored) * totals[i] * totals[j]
        inside[i][whole:] += len(blocks[j])
        inside[j][whole:] += mirrored * len(blocks[i])

    # Each point met itself, at distance 0.
    neighbours = np.diff(np.hstack(inside).T, axis=1, prepend=1)
    sums = np.diff(products[:, 1:], axis=0, prepend=(unit**2).sum(axis=0, keepdims=True))
    return neighbours, len(points) * sums / np.maximum(neighbours.sum(axis=0), 1)[:, None]


def _effective_size(neighbours: np.ndarray, moran_x: np.ndarray, moran_y: np.ndarray) -> np.ndarray:
    """1 + tr(PX) tr(PY) / tr(PXPY), for correlation matrices X, Y and the centring matrix P."""
    n, pairs = len(neighbours), neighbours.sum(axis=0)
    sum_x, sum_y = (n + pairs @ moran_x)[:, None], (n + pairs @ moran_y)[None, :]
    trace = n + moran_x.T @ (pairs[:, None] * moran_y)
    row_sums = sum_x + sum_y - n + moran_x.T @ (neighbours.T @ neighbours) @ moran_y
    centred_trace = trace - 2 * row_sums / n + sum_x * sum_y / n**2
    size = 1 + (n - sum_x / n) * (n - sum_y / n) / np.maximum(centred_trace, 1e-9)
    # Noise in the correlograms must not make n points worth more than n.
    return np.minimum(size, n)
