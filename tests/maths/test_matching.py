import numpy as np
import pytest
from scipy.spatial.distance import cdist

from dlvpm_dist.maths.matching import match_samples
from dlvpm_dist.maths.metrics import orthonormal_columns


def gaussian_pair(correlations, n=2000):
    a, noise = np.random.default_rng(0).standard_normal((2, n, len(correlations)))
    return a, a * correlations + noise * np.sqrt(1 - np.square(correlations))


@pytest.mark.parametrize("correlations", [[0.0, 0.0], [0.6], [0.9, 0.7, 0.3]])
def test_bits_are_the_mutual_information_of_gaussian_scores(correlations):
    expected = -np.log2(1 - np.square(correlations)).sum() / 2
    assert match_samples(*gaussian_pair(correlations)).bits.mean() == pytest.approx(
        expected, abs=0.07
    )


def test_bent_copies_earn_no_bits():
    pair = gaussian_pair([0.95])
    with_copies = [np.hstack([x, x**2, np.sin(2 * x)]) for x in pair]
    assert match_samples(*with_copies).bits.mean() < match_samples(*pair).bits.mean()


def test_foscttm_is_the_share_of_samples_closer_than_the_true_match():
    a, b = gaussian_pair([0.9, 0.5], 300)
    distances = cdist(orthonormal_columns(a), orthonormal_columns(b))
    own = distances.diagonal()
    expected = ((distances < own).mean() + (distances < own[:, None]).mean()) / 2
    assert match_samples(a, b).foscttm == pytest.approx(expected, abs=1e-4)
    assert match_samples(a, b[::-1]).foscttm == pytest.approx(0.5, abs=0.04)
