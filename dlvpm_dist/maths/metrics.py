"""Correlations between scored views, pooled over all the samples given."""

import numpy as np


def unit_columns(scores: np.ndarray) -> np.ndarray:
    centred = scores - scores.mean(axis=-2, keepdims=True, dtype=np.float64)
    length = np.linalg.norm(centred, axis=-2, keepdims=True)
    return centred / np.where(length > 0, length, 1)


def orthonormal_columns(scores: np.ndarray) -> np.ndarray:
    basis, triangle = np.linalg.qr(unit_columns(scores))
    new_part = np.diagonal(triangle, axis1=-2, axis2=-1)[..., None, :]
    # A DLV that only repeats earlier ones earns nothing.
    return basis * np.sign(new_part) * (np.abs(new_part) > 1e-7)


def correlations(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Pearson's r for each DLV: [..., samples, dlvs] twice gives [..., dlvs]."""
    return (unit_columns(a) * unit_columns(b)).sum(axis=-2)


def redundancy_free_correlations(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Correlate each DLV after it is cleared of the earlier DLVs of its own view."""
    return (orthonormal_columns(a) * orthonormal_columns(b)).sum(axis=-2)


def redundancy(scores: np.ndarray) -> float:
    """The mean absolute correlation between different DLVs of one view."""
    unit = unit_columns(scores)
    between = (unit.T @ unit)[np.triu_indices(scores.shape[1], 1)]
    return float(np.abs(between).mean()) if between.size else 0.0
