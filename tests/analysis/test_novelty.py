from itertools import combinations

import numpy as np

from dlvpm_dist.analysis.novelty import judge_dlvs
from dlvpm_dist.config.edges import Edge


def judged(scores, n_training):
    views = [*"abcde"][: len(scores)]
    edges = [Edge(a, b, 1) for a, b in combinations(views, 2)]
    return judge_dlvs(scores[:, :n_training], scores[:, n_training:], views, edges)


def test_noise_holds_up_at_no_more_than_the_stated_rate_over_many_dlvs_and_edges():
    random = np.random.default_rng(0)
    found = [judged(random.standard_normal((4, 100, 8)), 40)["holds_up"].any() for _ in range(200)]
    assert np.mean(found) <= 0.02


def test_functions_of_one_or_two_earlier_dlvs_are_copies_and_a_weak_factor_is_not():
    random = np.random.default_rng(0)
    seen = random.standard_normal((3, 4000)) + random.standard_normal((2, 3, 4000)) * [
        [0.2],
        [0.3],
        [1.5],
    ]
    x, y, weak = seen.transpose(1, 0, 2)
    noise = random.standard_normal((2, 4000))
    table = judged(np.stack([x, np.sin(3 * x), y, x * y, weak, noise], axis=2), 3000)
    assert table["holds_up"].tolist() == [True, False, True, False, True, False]
    assert table["repeats_earlier"].tolist() == [False, True, False, True, False, False]


def test_a_dlv_may_hold_up_on_one_edge_alone():
    scores = np.random.default_rng(0).standard_normal((4, 600, 2))
    scores[1, :, 1] += 0.6 * scores[0, :, 1]
    scores[2, ::2] = np.nan
    table = judged(scores, 300)
    assert table["holds_up"].tolist() == [False, True] and table["edges_above_zero"][1] == 1
