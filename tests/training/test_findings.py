"""The default model finds what is there, and nothing else. `benchmarks/findings.py` repeats these
over more seeds and sizes."""

from dataclasses import replace

import numpy as np
import pytest

from dlvpm_dist.data.leftover_confounds import without_leftovers
from dlvpm_dist.examples.simulation import Simulation
from dlvpm_dist.maths.agreement import Agreement
from dlvpm_dist.training.fit import _Fitting
from dlvpm_dist.training.learner import Mix
from dlvpm_dist.training.worker import Worker
from tests.cohorts import CPU, Fitted, counts_of, factor_views, folded, folded_views, view_of

N_TEST = 1500
# Either side of the size at which the closed form turns to sums.
each_size = pytest.mark.parametrize("n", [600 + N_TEST, 2200 + N_TEST], ids=["exact", "from sums"])


def explained(fitted, factor, dlvs=slice(None), view=-1):
    """The R2 of a true factor on a view's test DLVs."""
    design = np.column_stack([np.ones(N_TEST), fitted.test_scores[view][:, dlvs]])
    return 1 - np.linalg.lstsq(design, factor[-N_TEST:])[1][0] / N_TEST / factor[-N_TEST:].var()


@each_size
def test_one_factor_gives_one_dlv(n):
    random = np.random.default_rng(0)
    factor = random.standard_normal(n)
    fitted = Fitted({name: view_of(random, [factor], [1]) for name in "ab"}, n_test=N_TEST)
    assert fitted.verdicts["holds_up"].tolist() == [True, False, False, False, False]
    assert np.abs(fitted.test.correlations[0, 1:]).max() < 0.15


def test_the_copies_that_the_papers_loss_finds_are_named_and_earn_no_bits():
    random = np.random.default_rng(0)
    factor = random.standard_normal(1500 + N_TEST)
    views = {name: view_of(random, [factor], [1]) for name in "ab"}
    model = {"n_dlvs": 3, "objective": "correlation", "blend": 1}
    copies = Fitted(views, n_test=N_TEST, model=model, train={"epochs": 40})
    linear = Fitted(views, n_test=N_TEST, model={"n_dlvs": 3}, train={"epochs": 0})
    assert copies.test.score > linear.test.score + 0.3 and copies.test.bits < linear.test.bits
    assert copies.verdicts["holds_up"].tolist() == [True, False, False]
    assert copies.verdicts["repeats_earlier"].tolist() == [False, True, True]


def test_copies_do_not_displace_a_weak_factor():
    random = np.random.default_rng(0)
    factors = random.standard_normal((3, 2200 + N_TEST))
    fitted = Fitted({v: view_of(random, factors, [1.2, 0.6, 0.25]) for v in "ab"}, n_test=N_TEST)
    assert explained(fitted, factors[2]) > 0.4 and fitted.verdicts["holds_up"].sum() == 3


@each_size
def test_a_folded_factor_comes_before_the_copies_of_a_strong_one(n):
    random = np.random.default_rng(0)
    strong, other = random.standard_normal((2, n))
    seen = {"a": [strong, other], "b": [strong, folded(other)]}
    fitted = Fitted({v: view_of(random, seen[v], [1.5, 1]) for v in "ab"}, n_test=N_TEST)
    assert fitted.verdicts["holds_up"].tolist() == [True, True, False, False, False]
    assert explained(fitted, strong, [0]) > 0.9 and explained(fitted, folded(other), [1]) > 0.6


@each_size
@pytest.mark.parametrize("model", [{}, {"blend": 1}], ids=["default", "the network alone"])
def test_a_numeric_confound_with_curved_effects_gives_chance(n, model):
    random = np.random.default_rng(0)
    age = random.standard_normal(n)
    views = {v: view_of(random, [age, age**2, np.sin(2 * age)], [1.5, 0.7, 0.7]) for v in "ab"}
    keys = {"confounds": ["age"], "model": model, "train": {"epochs": 25}}
    fitted = Fitted(views, {"age": age}, N_TEST, **keys)
    assert np.abs(fitted.test.correlations).max() < 0.1


def site_views(random, site):
    return {
        v: random.normal(size=(site.max() + 1, 20))[site] + random.normal(size=(len(site), 20))
        for v in "ab"
    }


def test_samples_with_a_blank_site_are_scored_but_neither_train_nor_test():
    random = np.random.default_rng(0)
    site, blank = random.integers(6, size=2400), random.random(2400) < 0.2
    clinical = {"site": np.where(blank, None, np.array([*"ABCDEF"])[site])}
    fitted = Fitted(site_views(random, site), clinical, N_TEST, confounds=["site"])
    assert np.abs(fitted.test.correlations).max() < 0.1
    unadjusted = fitted.cohort.patients[fitted.cohort.layout.n_adjusted :]
    assert [int(name[1:]) for name in unadjusted] == np.flatnonzero(blank).tolist()
    assert np.isfinite(fitted.result.scores).all()


def test_sites_that_training_never_saw_add_nothing_to_the_headline():
    random = np.random.default_rng(0)
    site, factor = np.arange(2000) // 100, random.standard_normal(2000)
    quality = random.standard_normal(20)[site]
    views = {v: view_of(random, [factor + 3 * quality], [0.2]) for v in "ab"}
    clinical = {"site": [f"s{number}" for number in site]}
    fitted = Fitted(views, clinical, 1000, confounds=["site"], model={"n_dlvs": 1})
    cleared = without_leftovers(
        fitted.test_scores, fitted.cohort.batches(fitted.cohort.layout.test)
    )
    within = Agreement.of(cleared, ["a", "b"], fitted.test.edges).score
    assert fitted.test.score > 0.75 and within == pytest.approx(fitted.training.score, abs=0.1)


def test_sparsity_on_noise_validates_at_chance():
    views = dict(zip("ab", np.random.default_rng(0).standard_normal((2, 500, 1500)), strict=True))
    fitted = Fitted(views, each_view={"sparsity": 0.98}, train={"epochs": 2})
    assert fitted.training.score > 0.3 and abs(fitted.result.choice.validation["score"]) < 0.12


@each_size
def test_depth_alone_gives_chance_and_hides_no_factor(n):
    random = np.random.default_rng(0)
    depths, factor = random.lognormal(0, 0.6, n), random.standard_normal(n)
    views = {name: counts_of(random, depths, [factor]) for name in "ab"}
    keys = {"n_test": N_TEST, "model": {"n_dlvs": 3}, "train": {"epochs": 15}}
    fitted = Fitted(views, each_view={"transform": None}, **keys)
    assert explained(fitted, factor) > 0.85
    holding = fitted.verdicts["holds_up"].to_numpy()
    assert explained(fitted, np.log(depths), holding) < 0.03
    raw = Fitted(views, each_view={"counts": False, "log": True}, **keys)
    assert explained(raw, np.log(depths)) > 0.7


def test_a_small_cohort_refines_only_the_dlvs_that_correlate():
    views = factor_views(300 + N_TEST, factors=1)
    refined, start = (Fitted(views, n_test=N_TEST, train=t) for t in ({}, {"epochs": 0}))
    assert refined.result.choice.mix.refined_dlvs == 1
    assert not np.allclose(refined.test_scores[..., 0], start.test_scores[..., 0], atol=0.01)
    assert refined.test.bits > start.test.bits - 0.05
    assert np.abs(refined.test.correlations[:, 1:]).max() < 0.15


def test_set_epochs_train_a_network_where_nothing_can_be_validated():
    views = factor_views(45)
    start, trained = (Fitted(views, train=train).result for train in ({}, {"epochs": 30}))
    assert start.choice[:2] == (0, Mix(0)) and trained.choice[:2] == (30, Mix(1))
    assert np.abs(start.scores - trained.scores).mean() > 0.1


def test_with_set_epochs_validation_still_chooses_the_blend():
    keys = {"model": {"n_dlvs": 1}, "train": {"epochs": 20}}
    choice = Fitted(folded_views(800), **keys).result.choice
    assert (choice.epochs, choice.mix.blend) == (20, 1)
    assert Fitted(factor_views(800, factors=1), **keys).result.choice[:2] == (0, Mix(0))


def test_validation_scores_the_model_that_would_be_delivered():
    """A model fitted on the inner samples alone must score the others as validation did."""
    fitted = Fitted(folded_views(700), model={"n_dlvs": 2}, train={"epochs": 20})
    choice, layout = fitted.result.choice, fitted.cohort.layout
    shards = replace(fitted.plan.shards, layout=replace(layout, n_training=layout.n_inner))
    scores = _Fitting(replace(fitted.plan, shards=shards), Worker(CPU), None).refit(choice)[1]
    delivered = Agreement.of(scores[:, layout.n_inner :], ["a", "b"], fitted.settings.paths)
    assert choice.epochs and delivered.bits == pytest.approx(choice.validation["bits"], abs=1e-3)


@pytest.mark.slow
def test_a_factor_that_one_of_three_views_folds_is_found_beside_strong_ones():
    simulation = Simulation(2200 + N_TEST, 60, noise=1.2, site_effect=0, nonlinear=True)
    fitted = Fitted(simulation.tables(), n_test=N_TEST)
    folded_factor = folded(simulation.truth["factor3"].to_numpy())
    assert explained(fitted, folded_factor, fitted.verdicts["holds_up"].to_numpy(), view=1) > 0.5
    assert not fitted.verdicts["repeats_earlier"].any()
