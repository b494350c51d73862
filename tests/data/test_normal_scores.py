import numpy as np
import pytest
from scipy.stats import norm, rankdata

from dlvpm_dist.data.normal_scores import interpolate, knot_shares, normal_knots


@pytest.mark.parametrize("n_knots", [2, 12, 16, 17, 33, 100, 128])
def test_interpolation_equals_numpys_with_ties_gaps_and_values_beyond_the_ends(n_knots):
    random = np.random.default_rng(n_knots)
    knots = np.sort(random.normal(size=(40, n_knots)).round(1)).astype(np.float32)
    images = np.tanh(knots)
    values = (2 * random.normal(size=(300, 40))).round(2).astype(np.float32)
    values[random.random(values.shape) < 0.05] = np.nan
    expected = [np.interp(*column) for column in zip(values.T, knots, images, strict=True)]
    np.testing.assert_allclose(interpolate(values, knots, images).T, expected, atol=1e-6)


def test_the_few_knots_of_a_very_wide_view_follow_the_exact_normal_scores():
    random = np.random.default_rng(0)
    logits = random.normal(size=(600, 50)) + random.normal(0, 2, 50)
    betas = (1 / (1 + np.exp(-logits))).astype(np.float32)
    shares = knot_shares(600, 485_000)
    assert len(shares) == 12
    ours = interpolate(betas, *normal_knots(betas, shares))
    exact = norm.ppf((rankdata(betas, axis=0) - 0.5) / 600)
    assert min(np.corrcoef(a, b)[0, 1] for a, b in zip(ours.T, exact.T, strict=True)) > 0.99
