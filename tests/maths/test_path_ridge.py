import numpy as np
import pytest

from dlvpm_dist.maths.metrics import correlations
from dlvpm_dist.maths.path_ridge import path_ridge, ranks_up_to
from dlvpm_dist.maths.ranks import RankError
from tests.cohorts import factor_views


def solve(views, n_dlvs, penalty=None, edges=((0, 1, 1.0),), rows=slice(None)):
    views = [np.float32(view) for view in views]
    n = len(views[0][rows])
    present, confounds = np.ones((n, len(views)), bool), np.zeros((n, 0))
    paths = np.zeros((len(views), len(views)))
    for a, b, weight in edges:
        paths[a, b] = paths[b, a] = weight
    starts = path_ridge([v[rows] for v in views], present, confounds, paths, n_dlvs, penalty)
    return [(view - s.mean) @ s.weights for view, s in zip(views, starts, strict=True)], starts


def test_without_a_penalty_it_is_canonical_correlation_analysis():
    a, b = factor_views(300, (8, 6)).values()
    bases = [np.linalg.qr(view - view.mean(0))[0] for view in (a, b)]
    expected = np.linalg.svd(bases[0].T @ bases[1], compute_uv=False)[:3]
    np.testing.assert_allclose(correlations(*solve([a, b], 3, 0)[0]), expected, atol=1e-5)


def test_a_heavier_edge_pulls_the_shared_view_its_way():
    random = np.random.default_rng(0)
    hub = random.standard_normal((500, 2))
    views = [
        hub,
        hub[:, :1] + random.normal(size=(500, 1)),
        hub[:, 1:] + random.normal(size=(500, 1)),
    ]
    (shared, first, second), _ = solve(views, 1, 0, [(0, 1, 5.0), (0, 2, 1.0)])
    assert correlations(shared, first) > 0.65 and correlations(shared, second) < 0.25


def test_choosing_penalties_and_weights_beats_the_best_common_penalty_on_sparse_signal():
    random = np.random.default_rng(0)
    views = [
        np.hstack([v, random.standard_normal((1200, 600)) * 2])
        for v in factor_views(1200, (15, 15)).values()
    ]

    def held_out(penalty):
        a, b = solve(views, 2, penalty, rows=slice(200))[0]
        return correlations(a[200:], b[200:]).mean()

    assert held_out(None) > max(map(held_out, (0.03, 0.3, 3, 30))) + 0.03


@pytest.mark.parametrize("width", [3, 80])
def test_a_view_of_too_low_a_rank_is_named(width):
    random = np.random.default_rng(0)
    low = np.float32(random.standard_normal((50, 2)) @ random.standard_normal((2, width)))
    views = [np.float32(random.standard_normal((50, 9))), low]
    with pytest.raises(RankError, match="view 1 has rank 2"):
        solve(views, 3)
    assert ranks_up_to(3, views, np.ones((50, 2), bool), np.zeros((50, 0))) == [3, 2]
