import numpy as np
import pytest

from dlvpm_dist.maths.folds import interval, match_dlvs


def test_matching_undoes_a_change_of_order_and_sign():
    random = np.random.default_rng(0)
    reference = random.standard_normal((2, 100, 3))
    reference[1, :30] = np.nan
    matching = match_dlvs(reference[..., [2, 0, 1]] * [1, -1, -1], reference)
    np.testing.assert_allclose(matching.correlations, [-1, -1, 1])
    np.testing.assert_array_equal(
        matching.apply(reference[..., [2, 0, 1]] * [1, -1, -1]), reference
    )


def test_interval_is_the_corrected_t_interval():
    # s^2 = 0.025, 1/5 + 1/4 = 0.45, and t(0.975, 4) = 2.7764.
    reach = 2.7764 * (0.025 * 0.45) ** 0.5
    found = interval(np.array([0.3, 0.4, 0.5, 0.6, 0.7]), folds=5)
    assert found == pytest.approx((0.5, 0.5 - reach, 0.5 + reach), abs=1e-4)


def test_repeats_do_not_shrink_the_interval_below_its_coverage():
    random, covered = np.random.default_rng(0), []
    for _ in range(300):
        values = random.normal(0, 0.5, 60)
        means = [random.permutation(values).reshape(5, -1).mean(1) for _ in range(20)]
        _, low, high = interval(np.concatenate(means), folds=5)
        covered.append(low <= 0 <= high)
    assert np.mean(covered) >= 0.95
