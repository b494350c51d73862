"""`n_dlvs: auto` finds the number of factors, and clusters are reported only where they are."""

from unittest.mock import patch

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from dlvpm_dist import DLVPM, UserError
from dlvpm_dist.analysis.sample_map import stable_clusters
from dlvpm_dist.examples.simulation import Simulation
from dlvpm_dist.training.plan import plan_fit


def simulated(factors, samples, seed, noise=2):
    cohort = Simulation(samples, 200, 3, max(factors, 1), noise=noise, site_effect=0, seed=seed)
    views = cohort.tables()
    if not factors:
        views = {
            n: t.sample(frac=1, random_state=i).set_axis(t.index)
            for i, (n, t) in enumerate(views.items())
        }
    return views


def found(factors, samples, seed, noise=2):
    # The count has its own fits. The model that follows it need only have that many DLVs.
    def untrained(settings, *others):
        train = settings.train.model_copy(update={"epochs": 0})
        return plan_fit(settings.model_copy(update={"train": train}), *others)

    with patch("dlvpm_dist.estimator.dlvpm.plan_fit", untrained):
        model = DLVPM("auto", seed=seed).fit(simulated(factors, samples, seed, noise))
    assert len(model.get_feature_names_out()) == max(model.n_dlvs_found_, 1)
    return model.n_dlvs_found_


@pytest.mark.parametrize("factors", [0, 1, 3, 8])
def test_auto_finds_the_number_of_factors(factors):
    assert found(factors, 480, 0) == factors


def test_auto_tries_more_when_nearly_all_hold_up():
    assert found(14, 480, 0, noise=0.7) == 14


@pytest.mark.slow
@pytest.mark.parametrize("samples", [480, 3000])
@pytest.mark.parametrize("factors", [0, 1, 3, 8])
def test_auto_finds_it_in_nine_seeds_of_ten(factors, samples):
    counts = [found(factors, samples, seed) for seed in range(10)]
    print(factors, samples, counts)
    assert counts.count(factors) >= 9


def test_auto_needs_validation_samples():
    with pytest.raises(UserError, match="too few to spare any for `n_dlvs: auto`"):
        DLVPM("auto").fit(Simulation(30, 20).tables())


@pytest.mark.parametrize("shape", [(60, 2), (300, 1), (300, 5), (1000, 2), (1000, 10)])
@pytest.mark.parametrize("draw", ["standard_normal", "standard_exponential", "random"])
def test_a_continuum_has_no_clusters(shape, draw):
    assert not stable_clusters(getattr(np.random.default_rng(0), draw)(shape)).any()


def test_separate_groups_are_found():
    random = np.random.default_rng(0)
    groups = random.choice(3, 400, p=[0.6, 0.3, 0.1])
    clusters = stable_clusters(6 * np.eye(4)[groups] + random.standard_normal((400, 4)))
    assert clusters.max() == 3 and adjusted_rand_score(groups, clusters) > 0.9
