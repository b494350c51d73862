"""Regressing values on confounds, from their rows. `confounds.py` does it from sums, in torch."""

import numpy as np

_NEGLIGIBLE = 1e-6


class ConfoundRegression:
    """Least squares on an intercept and confounds [rows, columns], in any units and of any rank."""

    def __init__(self, confounds: np.ndarray) -> None:
        confounds = np.asarray(confounds, float)
        self.mean = confounds.mean(0)
        lengths = np.linalg.norm(confounds - self.mean, axis=0)
        self.varies = lengths > _NEGLIGIBLE * np.linalg.norm(confounds, axis=0)
        lengths = np.where(self.varies, lengths, np.inf)
        left, sizes, right = np.linalg.svd((confounds - self.mean) / lengths, full_matrices=False)
        kept = sizes > _NEGLIGIBLE
        self._to_slopes = right[kept].T / sizes[kept] / lengths[:, None]
        self.basis = np.hstack([np.full((len(left), 1), len(left) ** -0.5), left[:, kept]])
        """Orthonormal columns that span the intercept and the confounds."""

    def residuals(self, values: np.ndarray) -> np.ndarray:
        """Clear values [..., rows, columns] of these same rows."""
        return values - self.basis @ (self.basis.T @ values)

    def coefficients(self, values: np.ndarray) -> np.ndarray:
        """Give [1 + confounds, columns]: the intercept and the slopes, for use on other rows."""
        slopes = self._to_slopes @ (self.basis[:, 1:].T.astype(values.dtype) @ values)
        return np.vstack([values.mean(0) - self.mean @ slopes, slopes])
