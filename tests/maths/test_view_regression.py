import numpy as np
import pytest
from sklearn.linear_model import Ridge

from dlvpm_dist.maths.view_regression import ViewRegression


def sources(samples, width):
    random = np.random.default_rng(0)
    return random.standard_normal((samples, width), np.float32) / width**0.5, random


@pytest.mark.parametrize(("samples", "width"), [(400, 8), (60, 80)], ids=["tall", "wide"])
@pytest.mark.parametrize("noise", [0.05, 0.5, 3])
def test_it_does_as_well_as_the_best_linear_ridge(samples, width, noise):
    x, random = sources(samples, width)
    y = x @ random.standard_normal((width, 5)) + noise * random.standard_normal((samples, 5))
    inner = np.arange(samples) % 4 > 0
    fitted = ViewRegression.fit(x, y.astype(np.float32), inner)[0]
    # The regression weighs its linear inputs by 0.4.
    ridges = (Ridge(a / 0.4**2).fit(x[inner], y[inner]) for a in np.geomspace(0.003, 300, 11))
    least = min(np.square(ridge.predict(x) - y)[~inner].sum() for ridge in ridges)
    assert 0.8 * least < np.square(fitted(x) - y)[~inner].sum() < 1.001 * least


def test_it_follows_a_curve():
    x, random = sources(1500, 2)
    y = x + np.sin(3 * x) + 0.05 * random.standard_normal(x.shape, np.float32)
    fitted = ViewRegression.fit(x[:1000], y[:1000], np.arange(1000) % 4 > 0)[1]
    assert np.std(fitted(x[1000:]) - y[1000:]) < 0.1
