import numpy as np
import pytest

from tests.cohorts import prepared


def kept(values, count=50):
    other = np.random.default_rng(1).standard_normal((len(values), 10))
    views = {"a": values, "b": other}
    cohort = prepared(views, each_view={"top_variance": count})[1]
    return set(map(int, cohort.preprocessors["a"].features))


@pytest.mark.parametrize("units", [None, 1e-6, 1, 1e6])
def test_the_most_variable_are_kept_and_not_the_most_expressed(units):
    random = np.random.default_rng(0)
    spreads = np.where(np.arange(500) < 50, 1.2, 0.3)
    logs = random.uniform(3, 8, 500) + spreads * random.standard_normal((100, 500))
    assert len(kept(logs if units is None else np.exp(logs) * units) & set(range(50))) >= 47


def test_features_seen_in_a_handful_of_samples_come_last():
    random = np.random.default_rng(0)
    values = random.standard_normal((100, 300)) * np.where(np.arange(300) < 50, 1.3, 1)
    values[:, 100:] *= np.where(random.random((100, 200)) < 0.05, 10, np.nan)
    assert max(kept(values)) < 100
