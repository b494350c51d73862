import numpy as np
import pytest

from dlvpm_dist.config.edges import Edge
from dlvpm_dist.maths.agreement import Agreement

VIEWS = ["a", "b", "c"]


def scores(n=200):
    random = np.random.default_rng(0)
    return random.standard_normal((n, 3)) + random.standard_normal((3, n, 3)) * [
        [[1]],
        [[0.5]],
        [[2]],
    ]


def test_an_absent_view_is_left_out_and_not_counted_as_zeros():
    values = scores()
    values[1, 120:] = np.nan
    agreement = Agreement.of(values, VIEWS, [Edge("a", "b")])
    expected = [np.corrcoef(values[0, :120, n], values[1, :120, n])[0, 1] for n in range(3)]
    np.testing.assert_allclose(agreement.correlations[0], expected)
    assert agreement.patients == [120]


def test_repeating_one_factor_raises_the_plain_mean_but_not_the_score():
    repeated = scores()[:, :, :1].repeat(3, axis=2)
    agreement = Agreement.of(repeated, VIEWS, [Edge("a", "b")])
    assert agreement.score == pytest.approx(agreement.mean_correlation / 3)
    assert agreement.redundancy["a"] == pytest.approx(1)


def test_edges_count_by_their_weights():
    agreement = Agreement.of(scores(), VIEWS, [Edge("a", "b", 3), Edge("a", "c", 1)])
    assert agreement.score == pytest.approx(agreement.redundancy_free.mean(1) @ [0.75, 0.25])


def test_too_few_patients_give_no_score():
    assert Agreement.of(scores(4), VIEWS, [Edge("a", "b")]).as_json()["score"] is None
