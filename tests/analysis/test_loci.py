import numpy as np
import pandas as pd
import pytest

from dlvpm_dist.analysis.loci import find_loci
from dlvpm_dist.analysis.scores import neighbours
from dlvpm_dist.errors import UserError

VIEWS = ["a", "b"]


def cohort(rng, n=60, loci=40, site_effect=0.0, sparse=False):
    """Two views share two factors. No feature depends on them."""
    site = rng.integers(6, size=n)
    noise = rng.standard_t(3, (n, 2)) if sparse else rng.normal(size=(n, 2))
    factors = noise + site_effect * rng.normal(size=(6, 2))[site]
    scores = {
        view: pd.DataFrame(factors + 0.5 * rng.normal(size=(n, 2)), columns=["dlv1", "dlv2"])
        for view in VIEWS
    }
    features = rng.normal(size=(n, loci)) + site_effect * rng.normal(size=(6, loci))[site]
    features = pd.DataFrame(features > 1.8 if sparse else features, dtype=float)
    return features, scores, pd.get_dummies(site, dtype=float)


def test_statistic_is_the_signed_harmonic_mean_of_pairwise_complete_correlations():
    features, scores, _ = cohort(np.random.default_rng(0), loci=600)
    scores["b"] = scores["b"].iloc[15:]
    table = find_loci(features, scores, VIEWS, permutations=99)
    table = table[table.dlv == "dlv2"].set_index("feature").sort_index()
    a, b = (features.corrwith(scores[view].dlv2) for view in VIEWS)
    np.testing.assert_allclose(table.r_b, b, atol=1e-12)
    expected = np.sign(a + b) * 2 / (1 / a.abs() + 1 / b.abs())
    np.testing.assert_allclose(table.statistic, expected, atol=1e-12)


@pytest.mark.parametrize("against", [["a"], VIEWS])
def test_p_values_match_a_literal_permutation_loop(against):
    rng = np.random.default_rng(1)
    features, scores, _ = cohort(rng, n=30, loci=520)
    features.iloc[:, :20] += 0.6 * scores["a"].dlv1.to_numpy()[:, None]
    table = find_loci(features, scores, against, permutations=4000).query("dlv == 'dlv1'")
    x = ((features - features.mean()) / features.std(ddof=0)).to_numpy()
    z = np.column_stack([scores[view].dlv1 for view in against])
    z = (z - z.mean(axis=0)) / z.std(axis=0) / 30
    null = np.array(
        [(1 / (1 / np.abs(x.T @ rng.permutation(z))).mean(axis=1)).max() for _ in range(4000)]
    )
    expected = (null >= table.statistic.abs().to_numpy()[:, None]).mean(axis=1)
    assert table.p_adjusted.between(0.1, 0.9).any()
    np.testing.assert_allclose(table.p_adjusted, expected, atol=0.04)


def family_wise_error(case, runs=400):
    rng = np.random.default_rng(2)
    errors = np.zeros(2)
    for run in range(runs):
        effect = 0.0 if case == "plain" else 1.5
        features, scores, sites = cohort(rng, site_effect=effect, sparse=case == "mutations")
        if case == "missing views":
            scores = {"a": scores["a"].iloc[:48], "b": scores["b"].iloc[12:]}
        if case == "site and age":
            noisy = 1 + 2 * sites[0]
            sites["age"] = rng.normal(size=60)
            features, scores = (
                features.mul(noisy, axis=0).add(sites.age, axis=0),
                {
                    view: table.mul(noisy, axis=0).add(sites.age, axis=0)
                    for view, table in scores.items()
                },
            )
        confounds = None if case in ("plain", "site ignored") else sites
        table = find_loci(features, scores, VIEWS, confounds, permutations=99, seed=run)
        errors += [table.p_adjusted[:40].min() <= 0.05, table.p_all_dlvs.min() <= 0.05]
    return errors / runs


@pytest.mark.parametrize("case", ["plain", "site", "site and age", "mutations", "missing views"])
def test_family_wise_error_is_nominal(case):
    # 0.05 within 2.8 standard errors of 400 runs
    np.testing.assert_allclose(family_wise_error(case), 0.05, atol=0.031)


def test_an_undeclared_site_effect_would_be_found():
    assert (family_wise_error("site ignored", runs=20) > 0.8).all()


def test_planted_loci_are_found_with_their_signs():
    features, scores, sites = cohort(np.random.default_rng(3), n=150, loci=700, site_effect=1)
    features[5] += scores["a"].dlv1
    features[650] -= scores["b"].dlv2
    table = find_loci(features, scores, VIEWS, sites, permutations=999)
    found = table[table.p_all_dlvs < 0.01]
    assert found[["feature", "dlv"]].to_numpy().tolist() == [[5, "dlv1"], [650, "dlv2"]]
    assert np.sign(found.statistic).tolist() == [1, -1]
    assert found.p_adjusted.tolist() == [1 / 1000] * 2


def test_constant_and_empty_features_are_never_significant_and_row_order_is_ignored():
    features, scores, sites = cohort(np.random.default_rng(4))
    features[0], features[1], features[2] = 7.3, np.nan, sites[0]
    table = find_loci(features, scores, VIEWS, sites, permutations=99)
    flat = table[table.feature < 3]
    assert (flat.statistic == 0).all() and (flat.p_adjusted == 1).all()
    reversed_rows = find_loci(features[::-1], scores, VIEWS, sites[::-1], permutations=99)
    pd.testing.assert_frame_equal(table, reversed_rows)


def test_mistakes_are_named():
    features, scores, _ = cohort(np.random.default_rng(5))
    with pytest.raises(UserError, match="no scores for a view 'c'"):
        find_loci(features, scores, ["c"])
    with pytest.raises(UserError, match="IDs match"):
        find_loci(features.rename(index=str), scores, VIEWS)
    with pytest.raises(UserError, match="too few"):
        find_loci(features, scores, VIEWS, pd.DataFrame(np.eye(60)))


def test_neighbours_ignore_direction():
    assert neighbours("rna", [("rna", "snv"), ("mirna", "rna"), ("snv", "mirna")]) == [
        "snv",
        "mirna",
    ]
