"""Turning clinical columns into numbers, and clearing variables of confounds."""

import numpy as np
import pandas as pd

from dlvpm_dist.data.clinical import as_numbers
from dlvpm_dist.errors import UserError, some
from dlvpm_dist.maths.regression import ConfoundRegression

FEWEST_DEGREES_OF_FREEDOM = 4


def indicators(column: pd.Series) -> pd.DataFrame:
    """A 0/1 column for each level but the commonest, which is the reference."""
    counts = column.dropna().astype(str).value_counts().sort_index()
    reference = counts.idxmax()
    levels = counts.index.drop(reference)
    coded = levels.get_indexer(column.astype(str))[:, None] == np.arange(len(levels))
    values = np.where(column.isna().to_numpy()[:, None], np.nan, coded)
    names = [f"{column.name}: {level} vs {reference}" for level in levels]
    return pd.DataFrame(values, column.index, names)


def numeric_design(table: pd.DataFrame) -> pd.DataFrame:
    """Numbers as they are and categories as indicators. A missing cell stays missing."""
    parts = []
    for _, column in table.items():
        numbers = as_numbers(column)
        parts.append(indicators(column) if numbers is None else numbers)
    return pd.concat(parts, axis=1) if parts else table


def confound_matrix(confounds: pd.DataFrame | None, patients: pd.Index) -> np.ndarray:
    """Code confounds as [samples, columns]. Gaps gain an indicator, so nobody is dropped."""
    if confounds is None:
        return np.empty((len(patients), 0))
    if confounds.index.has_duplicates or not patients.isin(confounds.index).any():
        raise UserError(
            f"The confounds need one row for each sample, with IDs such as {some(patients)}. "
            f"They have {some(confounds.index)}."
        )
    values = numeric_design(confounds.reindex(patients)).to_numpy(float)
    missing = np.isnan(values)
    return np.hstack([np.where(missing, 0, values), missing[:, missing.any(axis=0)]])


def column_space(values: np.ndarray) -> np.ndarray:
    """An orthonormal basis for columns that are each at most 1 long."""
    directions, lengths, _ = np.linalg.svd(values, full_matrices=False)
    return directions[:, lengths > 1e-7]


class Adjustment(ConfoundRegression):
    """The removal of confounds for a test, which needs degrees of freedom to be left."""

    def __init__(self, design: np.ndarray) -> None:
        super().__init__(design)
        patients, used = self.basis.shape
        self.degrees_of_freedom = patients - used
        if self.degrees_of_freedom < FEWEST_DEGREES_OF_FREEDOM:
            raise UserError(
                f"{patients} samples are too few for a test with {used - 1} confound "
                "columns. Use more samples, such as out-of-fold scores, or fewer confounds."
            )

    def unit_residuals(self, values: np.ndarray) -> np.ndarray:
        """Columns whose inner products are partial correlations, or 0 if nothing is left."""
        length = np.linalg.norm(residuals := self.residuals(values), axis=0)
        return residuals / np.where(length > 1e-7 * np.linalg.norm(values, axis=0), length, np.inf)


def clear_confounds(
    values: pd.DataFrame, confounds: pd.DataFrame | None, fit_on: pd.Index
) -> pd.DataFrame:
    """Subtract the confounds' effect as estimated on `fit_on`. An unseen level gets the average."""
    if confounds is None:
        return values
    design = confound_matrix(confounds, values.index)
    fitted = values.index.isin(fit_on)
    regression = ConfoundRegression(design[fitted])
    is_seen = np.isclose(design, regression.mean)[:, ~regression.varies].all(1, keepdims=True)
    slopes = regression.coefficients(values.to_numpy(float)[fitted])[1:]
    return values - (design - regression.mean) * is_seen @ slopes
