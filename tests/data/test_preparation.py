import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm, rankdata, zscore

from dlvpm_dist.data.stored_cohort import load_cohort, save_cohort
from dlvpm_dist.errors import UserError
from tests.cohorts import factor_views, prepared


def in_order(cohort, view=0):
    return cohort.shards.load(cohort.layout.everyone).views[view][np.argsort(cohort.patients)]


def arrays(rows):
    views = (view[has] for view, has in zip(rows.dense_views, rows.present.T, strict=True))
    return rows.index, rows.present, rows.confounds, *views


def test_rank_normal_averages_ties_and_maps_test_patients_through_training_quantiles():
    views = factor_views(100, (4, 6))
    views["a"][:, 0] = views["a"][:, 0].round()
    views["a"][:, 1] = views["a"][:, 1] > 1
    views["a"][-2:] = views["a"][0], np.full(4, 1e9)
    values = in_order(
        prepared(views, n_test=20, each_view={"transform": "rank_normal"}, model={"n_dlvs": 2})[1]
    )
    expected = zscore(norm.ppf((rankdata(views["a"][:80], axis=0) - 0.5) / 80))
    np.testing.assert_allclose(values[:80], expected, atol=1e-5)
    np.testing.assert_allclose(values[:80, 1], zscore(views["a"][:80, 1]), atol=1e-5)
    np.testing.assert_allclose(values[-2:], [expected[0], expected.max(0)], atol=1e-5)


def test_variance_is_judged_on_training_patients_and_gaps_take_their_mean():
    views = factor_views(60, (4, 6))
    views["a"] *= [1, 100, 0.01, 50]
    views["a"][50:, 2], views["a"][3, 1] = 1e6, np.nan
    cohort = prepared(views, n_test=10, each_view={"top_variance": 2}, model={"n_dlvs": 2})[1]
    assert cohort.preprocessors["a"].features == ["1", "3"] and in_order(cohort)[3, 0] == 0


@pytest.mark.parametrize("sparse", [False, True])
def test_streamed_shards_and_a_stored_cohort_hold_the_same_rows(tmp_path, sparse):
    views, clinical = factor_views(150), {"site": np.arange(150) // 40}
    if sparse:
        views["b"] *= views["b"] > 1.5
    views["b"][::7] = np.nan
    keys = {"n_test": 30, "confounds": ["site"]}
    held = prepared(views, clinical, **keys)[1]
    assert held.layout.sparse == (False, sparse, False)
    for streaming in (False, True):
        folder = str(tmp_path / str(streaming))
        save_cohort(
            prepared(views, clinical, folder=folder, cohort={"streaming": streaming}, **keys)[1],
            folder,
        )
        stored = load_cohort(folder)
        assert stored.layout.streaming == streaming and stored.patients == held.patients
        pd.testing.assert_frame_equal(stored.clinical, held.clinical)
        rows = stored.shards.load(stored.layout.everyone)
        for ours, theirs in zip(arrays(rows), arrays(held.shards.held), strict=True):
            np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize(
    ("values", "described"),
    [
        (np.arange(60) / 7, ["numeric"]),
        (["01", "02"] * 30, ["categorical, 2 levels"]),
        ([1, 2, 3] * 20, ["numeric", "categorical, 3 levels"]),
        (["x"] * 54 + list("aabbcd"), ["5 levels, of which the 4 rarest are pooled"]),
        (["x", "y"] * 29 + ["z", "x"], ["1 samples of unseen or lone levels (z)"]),
    ],
)
def test_confounds_are_coded_by_their_kind(values, described):
    cohort = prepared(factor_views(60), {"c": values}, confounds=["c"])[1]
    for text, part in zip(cohort.account["Confounds"], described, strict=True):
        assert part in text
    np.testing.assert_allclose(cohort.sample.confounds.mean(0), 0, atol=1e-6)


def test_a_confound_of_numbers_and_text_is_asked_about():
    with pytest.raises(UserError, match="mixes numbers with text such as '90\\+'"):
        prepared(factor_views(60), {"age": [*range(30, 89), "90+"]}, confounds=["age"])
