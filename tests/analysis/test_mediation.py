import numpy as np
import pandas as pd
import pytest

from dlvpm_dist.analysis.mediation import mediate
from dlvpm_dist.errors import UserError


def chain(rng, b=0.4, n=150, dlvs=5):
    site = rng.integers(8, size=n)

    def noise():
        return rng.normal(size=(n, dlvs)) + rng.normal(size=(8, dlvs))[site]

    x = noise()
    m = 0.5 * x + noise()
    views = {"x": x, "m": m, "y": b * m + 0.2 * x + noise()}
    scores = {name: pd.DataFrame(values).add_prefix("dlv") for name, values in views.items()}
    return scores, pd.DataFrame({"site": [f"s{s}" for s in site]})


def test_matches_the_framing_experiment(reference_data):
    data = pd.read_csv(reference_data / "ref_mediation" / "framing.tsv", sep="\t")
    scores = {name: data[name].to_frame("dlv1") for name in ("treat", "emo", "immigr")}
    row = mediate(scores, "emo", "immigr", confounds=data[["age", "educ", "gender", "income"]])
    np.testing.assert_allclose(
        row.loc[0, ["a", "b", "indirect", "direct", "sobel_z"]].astype(float),
        [1.338611, 0.174119, 0.233077, 0.184442, 3.439457],
        atol=1e-6,
    )


def test_effects_and_sobel_match_least_squares():
    from statsmodels.formula.api import ols

    scores, sites = chain(np.random.default_rng(0))
    scores["x"] = scores["x"].iloc[10:]
    row = mediate(scores, "m", "y", confounds=sites, resamples=50).iloc[3]
    data = sites.assign(**{name: table.dlv3 for name, table in scores.items()}).dropna()
    first, second = ols("m ~ x + site", data).fit(), ols("y ~ m + x + site", data).fit()
    a, b = first.params.x, second.params.m
    assert [row.a, row.b, row.direct] == pytest.approx([a, b, second.params.x])
    assert row.sobel_z == pytest.approx(a * b / np.hypot(a * second.bse.m, b * first.bse.x))


@pytest.mark.parametrize("b", [0.4, 0.0])
def test_intervals_cover_under_a_site_effect(b):
    rng = np.random.default_rng(1)
    runs = []
    for seed in range(120):
        scores, sites = chain(rng, b)
        runs.append(mediate(scores, "m", "y", confounds=sites, resamples=400, seed=seed))
    table = pd.concat(runs)
    for effect, truth in [("indirect", 0.5 * b), ("direct", 0.2)]:
        covered = (table[f"{effect}_low"] <= truth) & (truth <= table[f"{effect}_high"])
        assert covered.mean() == pytest.approx(0.95, abs=0.03)


def test_the_planted_mediator_is_found_and_a_bystander_is_not():
    rng = np.random.default_rng(2)
    scores, sites = chain(rng, n=400, dlvs=1)
    scores["bystander"] = scores["x"] + rng.normal(size=(400, 1))
    assert mediate(scores, "m", "y", ["x"], sites).bootstrap_p[0] < 0.001
    assert mediate(scores, "bystander", "y", ["x"], sites).bootstrap_p[0] > 0.05


def test_needs_three_views():
    scores, _ = chain(np.random.default_rng(3))
    with pytest.raises(UserError, match="three different views"):
        mediate(scores, "m", "y", ["m"])


def test_only_a_true_chain_is_singled_out_and_only_in_its_own_order():
    rng = np.random.default_rng(4)
    x, factor = rng.normal(size=(2, 400, 40))
    m = x + rng.normal(size=x.shape)
    true_chain = {"x": x, "m": m, "y": m + rng.normal(size=x.shape)}
    readings = {name: factor + rng.normal(size=x.shape) for name in "xmy"}

    def share_singled_out(views, mediator, outcome):
        scores = {name: pd.DataFrame(values).add_prefix("dlv") for name, values in views.items()}
        table = mediate(scores, mediator, outcome, resamples=400)
        assert table.common_factor_fits.mean() > 0.9 and (table.sobel_fdr < 0.05).mean() > 0.9
        return table.singled_out.mean()

    assert share_singled_out(true_chain, "m", "y") > 0.85
    assert share_singled_out(true_chain, "y", "m") == share_singled_out(readings, "m", "y") == 0
