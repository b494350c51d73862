import numpy as np
import pandas as pd
import pytest

from dlvpm_dist.baselines.mofa import fit_mofa
from dlvpm_dist.baselines.pls_pm import fit_pls_pm
from dlvpm_dist.errors import UserError
from dlvpm_dist.maths.metrics import correlations, redundancy_free_correlations

STAR = np.array([[0, 1, 1], [1, 0, 0], [1, 0, 0]])


def everyone(views):
    return {name: np.ones(len(values), bool) for name, values in views.items()}


def first_scores(blocks, parents, mode):
    links = np.array([[a in parents.get(b, []) for a in blocks] for b in blocks])
    views = {name: block.to_numpy(float) for name, block in blocks.items()}
    model = fit_pls_pm(views, everyone(views), links + links.T, 1, mode)
    return pd.DataFrame({name: s[:, 0] for name, s in model.transform(views).items()}), model


def r_squared(scores, view, parents):
    return 1 - np.linalg.lstsq(scores[parents], scores[view])[1][0] / len(scores)


@pytest.mark.parametrize(
    ("mode", "summary", "outer"),
    [
        ("A", "satisfaction.inner-summary", "satisfaction.outer-model"),
        ("B", "satisfaction.modeb.inner-summary", "recomputed.satisfaction.modeb.outer-model"),
    ],
)
def test_matches_plspm_on_satisfaction(reference_data, mode, summary, outer):
    def read(name):
        return pd.read_csv(reference_data / "ref_plspm" / f"{name}.csv", index_col=0)

    parents = {
        "EXPE": ["IMAG"],
        "QUAL": ["EXPE"],
        "VAL": ["EXPE", "QUAL"],
        "SAT": ["IMAG", "EXPE", "QUAL", "VAL"],
        "LOY": ["IMAG", "SAT"],
    }
    blocks = {name: read("satisfaction").filter(like=name.lower()) for name in ["IMAG", *parents]}
    scores, model = first_scores(blocks, parents, mode)
    for view, sources in parents.items():
        expected = read(summary).loc[view].iloc[1]
        assert r_squared(scores, view, sources) == pytest.approx(expected, abs=2e-5)
    weights = np.concatenate(list(model.weights.values()))[:, 0]
    np.testing.assert_allclose(weights, read(outer).weight, atol=1e-4)


@pytest.mark.parametrize(("mode", "expected"), [("A", 0.592258), ("B", 0.642916)])
def test_matches_plspm_on_russett(reference_data, mode, expected):
    data = pd.read_csv(reference_data / "ref_plspm" / "russa.csv", index_col=0)
    data = (data - data.mean()) / data.std(ddof=0)
    blocks = {"AGRI": data.iloc[:, :3], "IND": data.iloc[:, 3:5], "POLINS": data.iloc[:, 5:]}
    scores, _ = first_scores(blocks, {"POLINS": ["AGRI", "IND"]}, mode)
    assert r_squared(scores, "POLINS", ["AGRI", "IND"]) == pytest.approx(expected, abs=2e-5)
    if mode == "A":
        paths = np.linalg.lstsq(scores[["AGRI", "IND"]], scores.POLINS)[0]
        np.testing.assert_allclose(paths, [0.225639, 0.671457], atol=2e-5)


def cohort(widths, n=300):
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(n, 2)) * [1.5, 0.8]
    return {
        f"v{i}": (3 + factors @ rng.normal(size=(2, p)) + rng.normal(size=(n, p))).astype("f4")
        for i, p in enumerate(widths)
    }


def test_two_views_give_cca_in_mode_b_and_the_covariance_svd_in_mode_a():
    views, link = cohort([5, 4]), 1 - np.eye(2)
    a, b = (x - x.mean(axis=0) for x in views.values())
    canonical = np.linalg.svd(np.linalg.qr(a)[0].T @ np.linalg.qr(b)[0])[1]
    scores = fit_pls_pm(views, everyone(views), link, 3, "B").transform(views)
    np.testing.assert_allclose(correlations(*scores.values()), canonical[:3], atol=1e-5)
    weights = fit_pls_pm(views, everyone(views), link, 1, "A").weights["v0"][:, 0]
    assert abs(weights @ np.linalg.svd(a.T @ b)[0][:, 0]) == pytest.approx(np.linalg.norm(weights))


@pytest.mark.parametrize("fit", [fit_pls_pm, fit_mofa])
def test_held_out_patients_are_scored_from_one_view_despite_missing_views(fit):
    views = cohort([250, 30, 30])
    train = {name: values[:200].copy() for name, values in views.items()}
    present = everyone(train)
    present["v1"][:50], train["v1"][:50] = False, np.nan
    model = fit(train, present, STAR, 2)
    held_out = {name: model.transform({name: x[200:]})[name] for name, x in views.items()}
    for other in ("v1", "v2"):
        assert (redundancy_free_correlations(held_out["v0"], held_out[other]) > 0.9).all()
    np.testing.assert_allclose(model.transform(train)["v1"][50:].std(axis=0), 1)


def test_mode_b_on_wide_views_interpolates_with_uncorrelated_components():
    views = cohort([60, 50, 45], n=40)
    scores = fit_pls_pm(views, everyone(views), STAR, 3, "B").transform(views)
    np.testing.assert_allclose(scores["v0"].T @ scores["v1"] / 40, np.eye(3), atol=1e-5)


def test_impossible_models_are_refused():
    views = cohort([5, 2, 5])
    with pytest.raises(UserError, match="v1 has 300 training samples and 2 features"):
        fit_pls_pm(views, everyone(views), STAR, 3)
    early = np.arange(300) < 150
    with pytest.raises(UserError, match="both v2 and a view linked"):
        fit_pls_pm(views, {"v0": early, "v1": early, "v2": ~early}, STAR, 1)
