"""Targets draw the DLVs towards them, and a narrow view limits only its own edges."""

import numpy as np
import pandas as pd
import pytest

from dlvpm_dist.data.outcomes import guide_columns
from tests.cohorts import Fitted, prepared, view_of

NETWORK = {"model": {"blend": 1}, "train": {"epochs": 12, "batch_size": 64}}
WAYS = {
    "exact": (500, {"train": {"epochs": 0}}),
    "from sums": (2200, {"train": {"epochs": 0}}),
    "network": (1000, NETWORK),
    "correlation": (1000, NETWORK | {"model": {"encoder": "mlp", "objective": "correlation"}}),
}
TARGETS = {"label": {}, "number": {}, "survival": {"time": "time", "event": "event"}}


def cohort(n, width=40):
    """The outcomes follow the weakest of three factors."""
    random = np.random.default_rng(0)
    factors = random.standard_normal((3, n))
    views = {name: view_of(random, factors, [1, 0.8, 0.25], width) for name in "ab"}
    death, seen = random.exponential(np.exp(-1.5 * factors[2])), random.exponential(2, n)
    number = factors[2] + 0.5 * random.standard_normal(n)
    clinical = {"number": number, "label": np.digitize(number, [-0.5, 0.5]).astype(str)}
    clinical |= {"time": np.minimum(death, seen), "event": (death < seen).astype(int)}
    return factors, views, pd.DataFrame(clinical).assign(label=lambda t: "class " + t["label"])


def fitted(views, clinical, keys, n_dlvs=2, **more):
    keys = keys | {"model": keys.get("model", {}) | {"n_dlvs": n_dlvs}}
    return Fitted(views, clinical, 400, **keys, **more)


def recovered(fit, factor):
    """The factor's multiple correlation with the first view's held-out DLVs."""
    scores, truth = fit.test_scores[0] - fit.test_scores[0].mean(0), factor[-400:]
    return np.corrcoef(scores @ np.linalg.lstsq(scores, truth)[0], truth)[0, 1]


@pytest.mark.parametrize(
    ("way", "target"),
    [*((way, "label") for way in WAYS), ("exact", "number"), ("exact", "survival")],
)
def test_a_target_brings_its_weak_factor_into_the_dlvs(way, target):
    n, keys = WAYS[way]
    factors, views, clinical = cohort(n + 400)
    plain = fitted(views, clinical, keys)
    guided = fitted(views, clinical, keys, targets={target: TARGETS[target]})
    assert recovered(plain, factors[2]) < 0.4 and recovered(guided, factors[2]) > 0.65
    assert recovered(guided, factors[0]) > 0.7


def test_a_wide_view_is_sketched_towards_a_target():
    random = np.random.default_rng(0)
    shared, own = random.standard_normal((2, 2600))
    views = {name: view_of(random, [shared], [1], 700) for name in "ab"}
    views["a"] += random.standard_normal((2600, 120)) @ random.normal(0, 0.15, (120, 700))
    views["a"][:, :5] += 2 * own[:, None]
    clinical = {"y": own + 0.3 * random.standard_normal(2600)}
    assert recovered(fitted(views, clinical, WAYS["from sums"][1], targets={"y": {}}), own) > 0.6


@pytest.mark.parametrize("way", ["exact", "network"])
def test_the_test_samples_outcomes_change_nothing(way):
    _, views, clinical = cohort(700)
    changed = clinical.copy()
    changed.iloc[-400:] = clinical.iloc[-400:].to_numpy()[::-1]
    fits = [fitted(views, table, WAYS[way][1], targets=TARGETS) for table in (clinical, changed)]
    np.testing.assert_array_equal(*(fit.result.scores for fit in fits))


def test_guides_are_white_and_zero_where_unknown():
    _, views, clinical = cohort(300)
    clinical.loc[::3, "label"] = None
    settings, own = prepared(views, clinical, targets=TARGETS)
    values, outcomes, _ = guide_columns(settings.targets, own.clinical, own.patients, 300)
    assert outcomes.tolist() == [0, 0, 1, 2]
    assert not values[own.clinical["label"].isna(), :2].any()
    np.testing.assert_allclose(np.cov(values[:, :2].T, bias=True), np.eye(2), atol=1e-4)


@pytest.mark.parametrize("way", [*WAYS, "default", "refined"])
def test_a_narrow_view_limits_only_its_own_edges(way):
    n, keys = WAYS.get(way, (300 if way == "refined" else 700, {"train": {"batch_size": 256}}))
    factors, views, _ = cohort(n + 400)
    narrow = np.column_stack([factors[1] > 0, factors[1] <= 0]).astype(float)
    alone, beside = (fitted(v, None, keys, 3) for v in (views, views | {"c": narrow}))
    assert beside.test.redundancy_free[0].min() > alone.test.redundancy_free[0].min() - 0.1
    assert beside.test_scores[2].any(0).sum() == 1 and np.isfinite(beside.test_scores).all()
    assert beside.test.correlations[1].max() > 0.6
