import numpy as np
import pytest

from dlvpm_dist.data.feature_summary import FeatureSummary
from dlvpm_dist.data.preprocessing import fit_preprocessor
from dlvpm_dist.data.scale_check import ScaleCheck

random = np.random.default_rng(0)
NOISE = random.standard_normal((400, 200))
LOGGED = random.normal(9, 2, 200) + NOISE
COUNTS = np.round(2**LOGGED)
M_VALUES = random.choice([-4, 3], 200) + NOISE
ONE_FACTOR = random.standard_normal((400, 1)) + 0.1 * NOISE[:, :4]
CELLS = random.poisson(random.lognormal(-2, 1.5, 200) * random.lognormal(0, 0.6, (400, 1)))
MUTATIONS = random.random((400, 200)) < random.lognormal(-4.5, 1.3, (400, 1))

each_transform = pytest.mark.parametrize("transform", ["rank_normal", "standardize", "pareto"])


def judged(training, new, transform, log=False):
    """The share of samples that stray, and the cohort's fault."""
    training = training.astype(np.float32)
    summary = FeatureSummary.of(training, log)
    kept = np.flatnonzero(summary.high > summary.low)
    names = [f"g{i}" for i in kept]
    fitted = fit_preprocessor(names, summary[kept], training[:, kept], log, transform)
    check = ScaleCheck.of(fitted, np.arange(len(kept)), len(training))
    new = new[:, kept].astype(np.float32)
    return check.strays(new).mean(), check.cohort_fault(new)


@each_transform
@pytest.mark.parametrize("n_training", [20, 200])
@pytest.mark.parametrize("values", [NOISE, LOGGED, COUNTS, M_VALUES, ONE_FACTOR, CELLS, MUTATIONS])
def test_the_same_platform_raises_no_alarm(values, n_training, transform):
    assert judged(values[:n_training], values[200:], transform) == (0, None)


@each_transform
def test_an_unseen_subtype_and_replicates_raise_no_alarm(transform):
    subtype = LOGGED[200:] + random.normal(0, 2.5, 200)
    replicates = LOGGED[200] + 0.01 * NOISE[:30]
    for new in (subtype, replicates):
        assert judged(LOGGED[:200], new, transform) == (0, None)


@each_transform
@pytest.mark.parametrize(
    ("training", "new"),
    [
        (LOGGED, COUNTS),
        (COUNTS, LOGGED),
        (np.vstack([np.zeros((20, 200)), COUNTS]), LOGGED),
        (LOGGED, NOISE),
        (LOGGED, LOGGED * np.log10(2)),
        (M_VALUES, 1 / (1 + 2**-M_VALUES)),
        (1 / (1 + 2**-M_VALUES), M_VALUES),
        (NOISE, NOISE * 100),
        (NOISE, NOISE + 10),
    ],
)
def test_other_units_show_in_single_samples(training, new, transform):
    assert judged(training[:200], new[200:], transform)[0] > 0.95


@each_transform
@pytest.mark.parametrize("new", [NOISE + 2.5, NOISE * 3, NOISE / 100])
def test_milder_changes_show_in_a_cohort(new, transform):
    assert judged(NOISE[:200], new[200:], transform)[1]


@each_transform
def test_mutations_may_be_z_scored_in_each_cohort_but_not_in_one_alone(transform):
    calls = np.random.default_rng(1).random((400, 40)) < 0.15
    training, new = ((part - part.mean(0)) / part.std(0) for part in (calls[:300], calls[300:]))
    assert judged(training, new, transform) == (0, None)
    assert judged(calls[:300], new, transform)[1]


def test_logged_values_are_not_logged_again():
    assert judged(COUNTS[:200], COUNTS[200:], "rank_normal", log=True) == (0, None)
    assert judged(COUNTS[:200], LOGGED[200:], "rank_normal", log=True)[0] == 1
