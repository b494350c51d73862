import numpy as np
import pandas as pd
import pytest

from dlvpm_dist.analysis.comparison import compare_methods
from dlvpm_dist.errors import UserError
from dlvpm_dist.maths.metrics import redundancy_free_correlations

EDGES = [("a", "b"), ("a", "c")]


def method(rng, factors, noise):
    return {v: pd.DataFrame(factors + noise * rng.normal(size=factors.shape)) for v in "abc"}


def test_score_is_the_headline_metric_and_resamples_are_paired():
    rng = np.random.default_rng(0)
    scores = method(rng, rng.normal(size=(80, 2)), 0.7)
    scores["c"] = scores["c"][20:]
    table = compare_methods({"one": scores, "twin": {v: t[::-1] for v, t in scores.items()}}, EDGES)
    a, b, c = (frame.to_numpy() for frame in scores.values())
    expected = np.mean(
        [redundancy_free_correlations(a, b), redundancy_free_correlations(a[20:], c)]
    )
    assert table.score.tolist() == pytest.approx([expected] * 2)
    assert table.high[0] - table.low[0] > 0.1
    assert table.difference_low[1] == table.difference_high[1] == 0


def test_the_interval_covers_the_true_difference():
    rng, covered = np.random.default_rng(1), []
    for seed in range(150):
        factors = rng.normal(size=(100, 2))
        methods = {"first": method(rng, factors, 0.5), "second": method(rng, factors, 1)}
        row = compare_methods(methods, EDGES[:1], resamples=200, seed=seed).iloc[1]
        covered.append(row.difference_low < 0.5 - 0.8 < row.difference_high)
    assert np.mean(covered) == pytest.approx(0.95, abs=0.045)


def test_a_shared_confound_earns_nothing():
    rng = np.random.default_rng(2)
    confounds = pd.DataFrame(rng.normal(size=(300, 1)))
    methods = {"site": method(rng, confounds.to_numpy(), 0.3)}
    assert compare_methods(methods, EDGES, resamples=20).score[0] > 0.85
    assert abs(compare_methods(methods, EDGES, confounds, resamples=20).score[0]) < 0.1


def test_unequal_numbers_of_dlvs_are_refused():
    rng = np.random.default_rng(3)
    methods = {str(n): method(rng, np.zeros((30, n)), 1) for n in (2, 3)}
    with pytest.raises(UserError, match="same number of DLVs"):
        compare_methods(methods, EDGES)
