"""Features that are no new measurement: copies of a clinical column, or of a linked view's."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import ndtri

from dlvpm_dist.config.edges import Edge
from dlvpm_dist.data.blocks import dense, filled_with_means, spans
from dlvpm_dist.data.matrix import Matrix
from dlvpm_dist.data.rows import Rows
from dlvpm_dist.errors import UserError
from dlvpm_dist.maths.metrics import unit_columns
from dlvpm_dist.maths.regression import ConfoundRegression

MOST_ROWS = 256
_COPY_R2, _NAMESAKE_R2, _SAME_R = 0.99, 0.5, 0.9995
_FEWEST_ROWS, _ROWS_FOR_A_TERM = 10, 4
_COLUMNS_AT_ONCE, _MOST_PIECES, _PROBES = 8192, 4, 64
# A rarer event, such as a mutation, can coincide with another by chance.
_FEWEST_OFF_MODE = 5


def clinical_copies(values: pd.DataFrame, clinical: pd.DataFrame) -> dict[str, str]:
    """Find the features that a clinical column determines, under any name or coding.

    Both tables have a row for each of some samples. Returns each such feature's column.
    """
    found: dict[str, str] = {}
    folded = values.columns.str.casefold()
    for name, column in clinical.reindex(values.index).items():
        known = column.notna().to_numpy()
        own, is_namesake = values.to_numpy()[known], folded == str(name).casefold()
        explained = _explained(own, column[known])
        suspects = np.flatnonzero(is_namesake | (explained >= _COPY_R2))
        explained[suspects[~_is_common(filled_with_means(own[:, suspects]))]] = np.nan
        is_namesake &= ~(explained < _NAMESAKE_R2)
        found |= dict.fromkeys(values.columns[is_namesake | (explained >= _COPY_R2)], str(name))
    return found


def some_rows(matrix: Matrix, samples: pd.Index) -> pd.DataFrame:
    """Read a few of these samples, from a few pieces."""
    pieces = [(p, rows) for p in matrix.pieces if len(rows := _rows_among(p.samples, samples))]
    pieces = pieces[:: len(pieces) // _MOST_PIECES + 1]
    chosen = [(piece, rows[: MOST_ROWS // len(pieces)]) for piece, rows in pieces]
    values = np.vstack([dense(piece.read()[rows]) for piece, rows in chosen])
    names = [piece.samples[row] for piece, rows in chosen for row in rows]
    return pd.DataFrame(values, names, list(matrix.features))


def _rows_among(own: Sequence[str], samples: pd.Index) -> np.ndarray:
    """List the rows that hold these samples, in the samples' order."""
    indices = samples.get_indexer(own)
    return np.argsort(indices)[(indices < 0).sum() :]


def _explained(values: np.ndarray, column: pd.Series) -> np.ndarray:
    """Give the share of each feature's variance that a column explains; NaN if none can say."""
    numbers = pd.to_numeric(column, errors="coerce")
    if np.isfinite(numbers).all():
        # A feature may hold the number as it is, logged or ranked.
        logs, ranks = np.log1p(numbers.abs()), ndtri(numbers.rank() / (len(numbers) + 1))
        design = np.column_stack([numbers, logs, ranks])
    else:
        design = pd.get_dummies(column).to_numpy(float)
    if len(design) < max(_FEWEST_ROWS, _ROWS_FOR_A_TERM * design.shape[1]) or column.nunique() < 2:
        return np.full(values.shape[1], np.nan)
    basis, parts = ConfoundRegression(design).basis, []
    for start in range(0, values.shape[1], _COLUMNS_AT_ONCE):
        block = filled_with_means(values[:, start : start + _COLUMNS_AT_ONCE])
        parts.append(np.square(basis.T @ unit_columns(block)).sum(0))
    return np.concatenate(parts)


def _is_common(values: np.ndarray) -> np.ndarray:
    by_column = np.sort(np.ascontiguousarray(values.T))  # Quicker than np.median's selection.
    middle = by_column[:, len(values) // 2, None] if len(values) else 0
    return (by_column != middle).sum(1) >= _FEWEST_OFF_MODE


def refuse_copied_views(sample: Rows, views: Sequence[str], edges: Sequence[Edge]) -> None:
    """Refuse an edge on which most of one view's features are also the other's."""
    for edge in edges:
        pair = [views.index(edge.a), views.index(edge.b)]
        rows = np.flatnonzero(sample.present[:, pair].all(1))[:_PROBES]
        narrow, wide = sorted((dense(sample.views[i][rows]) for i in pair), key=np.size)
        probes = narrow[:, :: narrow.shape[1] // (8 * _PROBES) + 1]
        probes = probes[:, _is_common(probes)][:, :_PROBES]
        if len(rows) < _FEWEST_ROWS or not probes.size:
            continue
        blocks = (unit_columns(wide[:, part]) for part in spans(wide.shape[1], _COLUMNS_AT_ONCE))
        likeness = np.max([np.abs(unit_columns(probes).T @ each).max(1) for each in blocks], 0)
        if (share := np.mean(likeness > _SAME_R)) >= 0.5:
            raise UserError(
                f"The views '{edge.a}' and '{edge.b}' hold the same measurements: {share:.0%} of "
                "the features tried are in both, so they would agree whatever the biology. Check "
                "their paths, or remove one."
            )
