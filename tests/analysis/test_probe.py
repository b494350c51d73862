import numpy as np
import pandas as pd
import pytest

from dlvpm_dist.analysis.probe import probe
from dlvpm_dist.errors import UserError

LABELS = pd.Series(np.tile(list("aaaaaabbbc"), 100), name="subtype")
TRAIN = LABELS.index[:290]


def scores(separation, width=3):
    values = pd.DataFrame(np.random.default_rng(0).normal(size=(1000, width)))
    values[0] += separation * (LABELS == "b")
    return values


def test_reaches_the_gaussian_optimum_without_the_rare_class():
    row = probe(scores(2), LABELS, TRAIN).iloc[0]
    assert (row.classes, row.left_out, row.train_cases) == ("a, b", "c", 261)
    assert row.low < 0.8413 < row.high  # Phi(1)
    assert row.auc == pytest.approx(0.9214, abs=0.025)  # Phi(sqrt(2))


def test_wide_noise_stays_at_chance():
    row = probe(scores(0, width=400), LABELS, TRAIN, min_cases=20).iloc[0]
    assert row.low < row.chance == 1 / 3 < row.high


def test_a_confound_earns_nothing():
    row = probe(scores(2), LABELS, TRAIN, confounds=LABELS.to_frame()).iloc[0]
    assert row.auc == pytest.approx(0.5, abs=0.06)


def test_needs_two_classes():
    with pytest.raises(UserError, match="a 174, b 87, c 29"):
        probe(scores(2), LABELS, TRAIN, min_cases=100)
