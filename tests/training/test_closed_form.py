"""The closed form from sums over sketches, against the exact one."""

from dataclasses import replace

import numpy as np
import pytest

from dlvpm_dist.errors import UserError
from dlvpm_dist.maths.agreement import Agreement
from dlvpm_dist.training.fit import fit
from dlvpm_dist.training.plan import plan_fit
from dlvpm_dist.training.worker import Worker
from tests.cohorts import CPU, factor_views, prepared, view_of


def from_sums(views, clinical=None, n_test=0, **keys):
    """(training agreement, test agreement), and the same for the exact solution."""
    settings, cohort = prepared(views, clinical, n_test, train={"epochs": 0}, **keys)
    plan, n = plan_fit(settings, cohort), cohort.layout.n_training
    for each in (replace(plan, exact_starts={}), plan):
        scores = fit(each, Worker(CPU)).scores
        yield [
            Agreement.of(s, cohort.views, settings.paths) for s in (scores[:, :n], scores[:, n:])
        ]


def test_without_a_penalty_it_is_canonical_correlation_analysis_of_the_residuals():
    views, age = factor_views(300, (8, 6)), np.arange(300) % 2
    views = {name: view + 3 * age[:, None] for name, view in views.items()}
    residuals = [
        v - np.where(age[:, None], v[1::2].mean(0), v[::2].mean(0)) for v in views.values()
    ]
    a, b = (np.linalg.qr(view)[0] for view in residuals)
    model, each_view = {"n_dlvs": 3, "shrinkage": 0}, {"transform": "none"}
    (training, _), _ = from_sums(
        views, {"age": age}, confounds=["age"], model=model, each_view=each_view
    )
    expected = np.linalg.svd(a.T @ b, compute_uv=False)[:3]
    np.testing.assert_allclose(training.correlations[0], expected, atol=1e-4)


def test_it_is_as_good_as_the_exact_solution_with_wide_and_absent_views():
    views = factor_views(2000, (700, 600, 30), noise=6)
    views["b"][::3] = views["c"][1::4] = np.nan
    (_, ours), (_, exact) = from_sums(views, n_test=1000, model={"n_dlvs": 3})
    assert exact.score > 0.4 and ours.score > exact.score - 0.02


def test_it_finds_a_signal_in_a_few_of_many_features():
    """Too weak for any principal component, as with a driver gene among passengers."""
    random = np.random.default_rng(0)
    factor = random.standard_normal(2500)
    mutations = random.random((2500, 2000)) < 0.05
    mutations[:, :2] = factor[:, None] + random.standard_normal((2500, 2)) > 1.5
    views = {"rna": view_of(random, [factor], [1]), "snv": mutations.astype(float)}
    (_, ours), (_, exact) = from_sums(views, n_test=1000, model={"n_dlvs": 1})
    assert exact.score > 0.45 and ours.score > exact.score - 0.08


def test_on_noise_its_test_scores_are_at_chance():
    views = dict(zip("ab", np.random.default_rng(0).standard_normal((2, 2000, 600)), strict=True))
    (_, ours), _ = from_sums(views, n_test=1500)
    assert np.abs(ours.correlations).max() < 0.09


def test_it_uses_every_training_sample():
    views = factor_views(9000, (6, 6), factors=1)
    settings, cohort = prepared(views, model={"n_dlvs": 1, "shrinkage": 0}, train={"epochs": 0})
    scores = fit(plan_fit(settings, cohort), Worker(CPU)).scores
    a, b = (np.linalg.qr(view - view.mean(0))[0] for view in cohort.shards.held.views)
    expected = np.linalg.svd(a.T @ b, compute_uv=False)[0]
    assert np.corrcoef(scores[..., 0])[0, 1] == pytest.approx(expected, abs=2e-6)


def test_a_view_of_too_low_a_rank_is_named():
    views = factor_views(2100, (10, 10))
    views["b"] = views["b"][:, :2] @ np.ones((2, 10)).cumsum(1) ** [[1], [2]]
    with pytest.raises(UserError, match="View 'b' has only 2 independent directions"):
        plan_fit(*prepared(views, each_view={"transform": "none"}, model={"n_dlvs": 3}))


def test_a_feature_in_large_units_does_not_hide_the_others():
    views = factor_views(600, (30, 20))
    views["a"][:, 0] *= 1e4
    keys = {"each_view": {"transform": "none"}, "model": {"n_dlvs": 3, "shrinkage": 0}}
    (ours, _), (exact, _) = from_sums(views, **keys)
    np.testing.assert_allclose(ours.correlations, exact.correlations, atol=1e-3)
