import numpy as np
import pandas as pd
import pytest
from lifelines import CoxPHFitter
from sklearn.linear_model import LogisticRegression, Ridge

from dlvpm_dist.maths.glm import Likelihood, _ridge, pooled

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((300, 3))
SIGNAL = X @ [1, -0.5, 0] + RANDOM.standard_normal(300)


def weights(kind, values, penalty):
    design = np.column_stack([np.ones(300), X])
    return _ridge(
        design, Likelihood(kind, values), penalty, np.zeros((4, 3 if kind == "label" else 1))
    )


def test_least_squares_equals_scikit_learns():
    np.testing.assert_allclose(
        weights("number", SIGNAL[:, None], 20)[1:, 0], Ridge(20).fit(X, SIGNAL).coef_, atol=2e-3
    )


def test_softmax_equals_scikit_learns():
    labels = np.digitize(SIGNAL, [-1, 1])
    expected = LogisticRegression(alpha=20, tol=1e-9).fit(X, labels).coef_.T
    np.testing.assert_allclose(weights("label", np.eye(3)[labels], 20)[1:], expected, atol=2e-3)


def test_cox_equals_lifelines():
    table = (
        pd.DataFrame(X)
        .rename(columns=str)
        .assign(time=np.exp(-SIGNAL), event=np.arange(300) % 3 > 0)
    )
    expected = CoxPHFitter().fit(table, "time", "event").params_
    found = weights("time", table[["time", "event"]].to_numpy(float), 0)[1:, 0]
    np.testing.assert_allclose(found, expected, atol=5e-3)


@pytest.mark.parametrize(("overlap", "both"), [(1, 5 / 3), (0, 2.5)])
def test_a_lone_source_counts_as_it_is(overlap, both):
    evidence = np.array([[1, 1, np.nan, np.nan], [3, np.nan, 3, np.nan]])[..., None]
    found = pooled(evidence, np.array([0.8, 0.4, overlap]))[:, 0]
    np.testing.assert_allclose(found, [both, 1, 3, np.nan])
