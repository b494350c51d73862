import numpy as np
import pandas as pd
import pytest
from lifelines.utils import concordance_index
from scipy.stats import chi2

from dlvpm_dist.analysis.concordance import concordance
from dlvpm_dist.analysis.kaplan_meier import kaplan_meier
from dlvpm_dist.analysis.scores import consensus_scores
from dlvpm_dist.analysis.survival import cross_validated_risk, hazard_ratios, risk_scores
from dlvpm_dist.data.events import survival_outcome
from dlvpm_dist.errors import UserError


def cohort(n=400, seed=0):
    """dlv1 raises the hazard. dlv2 only marks the site, which raises it too."""
    rng = np.random.default_rng(seed)
    site = rng.integers(2, size=n)
    dlvs = pd.DataFrame({"dlv1": rng.normal(size=n), "dlv2": 2 * site + rng.normal(size=n)})
    failure, censoring = rng.exponential(np.exp(-0.7 * dlvs.dlv1 - site)), rng.exponential(1, n)
    time = np.minimum(failure, censoring).round(2)
    outcome = pd.DataFrame({"time": time, "event": failure < censoring})
    return dlvs, outcome, pd.DataFrame({"site": np.where(site, "north", "south")})


def test_matches_coxph_on_rossi(reference_data):
    data = pd.read_csv(reference_data / "ref_cox" / "rossi.csv")
    outcome, terms = survival_outcome(data, "week", "arrest"), data.iloc[:, 2:]
    table = hazard_ratios(data[[]], outcome, terms.astype(str))
    coef = [-0.3794222, -0.0574377, 0.3138998, -0.1497957, -0.4337039, -0.0848711, 0.0914971]
    se = [0.19138, 0.02200, 0.30799, 0.21222, 0.38187, 0.19576, 0.02865]
    np.testing.assert_allclose(table.coef, coef, atol=1e-5)
    np.testing.assert_allclose(table.se, se, atol=1e-5)
    np.testing.assert_allclose(
        hazard_ratios(terms, outcome).coef / terms.std().values, coef, atol=1e-5
    )
    assert chi2.isf(hazard_ratios(terms, outcome).joint_p[0], 7) == pytest.approx(33.27, abs=0.01)
    c_index = concordance(terms @ table.coef.to_numpy(), outcome, 20).c_index[0]
    assert c_index == pytest.approx(0.640329, abs=1e-6)


def test_the_planted_hazard_is_found_and_the_site_is_not():
    ignored, modelled, cleared = [], [], []
    for seed in range(20):
        dlvs, outcome, sites = cohort(seed=seed)
        ignored.append(hazard_ratios(dlvs, outcome).coef[:2])
        modelled.append(hazard_ratios(dlvs, outcome, covariates=sites).coef[:2])
        cleared.append(hazard_ratios(dlvs, outcome, confounds=sites).coef[:2])
    assert np.mean(ignored, axis=0)[1] > 0.25
    np.testing.assert_allclose(np.mean(modelled, axis=0), [0.7, 0], atol=0.05)
    # Leaving the site's own hazard out of the model shrinks a ratio towards 1.
    assert 0.55 < np.mean(cleared, axis=0)[0] < 0.7 and abs(np.mean(cleared, axis=0)[1]) < 0.05


def test_the_joint_test_gives_the_dlvs_no_credit_for_the_covariates():
    dlvs, outcome, sites = cohort()
    table = hazard_ratios(dlvs[["dlv2"]], outcome, sites.join(dlvs.dlv1.rename("age")))
    assert table.p.min() < 1e-10
    assert table.joint_p[0] == pytest.approx(table.p[0], rel=0.1)


def test_held_out_risk_ignores_the_other_test_patients_and_their_outcomes():
    dlvs, outcome, sites = cohort(n=1000)
    train = dlvs.index[:300]
    sites.iloc[-1] = "unseen"
    risk = risk_scores(dlvs, outcome, train, confounds=sites)
    fewer = risk_scores(dlvs.iloc[:320], outcome.loc[train], train, confounds=sites)
    assert risk.index.equals(dlvs.index[300:])
    pd.testing.assert_series_equal(risk[:20], fewer)
    assert concordance(risk, outcome).low[0] > 0.55


def test_c_index_matches_lifelines_with_ties_and_pairs_its_intervals():
    dlvs, outcome, sites = cohort(n=600)
    risks = pd.DataFrame(
        {
            "clinical": cross_validated_risk(dlvs[[]], outcome, sites),
            "with DLVs": cross_validated_risk(dlvs, outcome, sites).round(1),
        }
    )
    table = concordance(risks.assign(same=risks.clinical), outcome, 200)
    expected = [concordance_index(outcome.time, -risks[name], outcome.event) for name in risks]
    np.testing.assert_allclose(table.c_index[:2], expected)
    assert table.difference_low[1] > 0
    assert table.difference_low[2] == table.difference_high[2] == 0


def test_kaplan_meier_is_the_product_limit():
    outcome = pd.DataFrame({"time": [1, 2, 3, 4, 5, 6, 7, 8], "event": [1, 0, 1, 1, 0, 1, 0, 0]})
    curves = kaplan_meier(-outcome.time, outcome).set_index(["group", "time"])
    assert curves.survival["high"].tolist() == pytest.approx([1, 3 / 4, 3 / 4, 3 / 8, 0])
    assert curves.at_risk["low"].tolist() == [4, 4, 3, 2, 1]
    dlvs, outcome, _ = cohort()
    assert kaplan_meier(dlvs.dlv1, outcome, 3).logrank_p[0] < 1e-6


def events(values, name="status", event_values=None):
    clinical = pd.DataFrame({"months": "1.5", name: values})
    return survival_outcome(clinical, "months", name, event_values).event.tolist()


@pytest.mark.parametrize(
    "coding",
    [
        ["1:DECEASED", "0:LIVING"],
        ["DECEASED", "LIVING", None],
        ["Dead", " alive"],
        ["1:Recurred/Progressed", "0:DiseaseFree"],
        ["Recurred", "Not Recurred"],
        ["1.0", "0"],
        [1.0, 0.0, np.nan],
        [True, False],
    ],
)
def test_event_codings(coding):
    assert events(coding) == [True, False]


@pytest.mark.parametrize(
    ("name", "coding"),
    [
        ("status", ["2", "1"]),
        ("status", ["-1", "0"]),
        ("censored", ["0", "1"]),
        ("vital", ["Died of Disease", "Died of Other Causes", "Living"]),
    ],
)
def test_an_unclear_coding_is_asked_for(name, coding):
    with pytest.raises(UserError, match="event_values"):
        events(coding, name)
    assert events(coding, name, coding[:1]) == [True] + [False] * (len(coding) - 1)


def test_mistakes_are_named():
    dlvs, outcome, sites = cohort()
    with pytest.raises(UserError, match="Did you mean 'time'"):
        survival_outcome(outcome, "Time", "event")
    with pytest.raises(UserError, match="0 or more"):
        survival_outcome(outcome.assign(time=-1), "time", "event")
    with pytest.raises(UserError, match="had 0 events"):
        hazard_ratios(dlvs, outcome.assign(event=False))
    with pytest.raises(UserError, match="repeats"):
        hazard_ratios(dlvs, outcome, sites.assign(again=sites.site))
    with pytest.raises(UserError, match="numbers and also text"):
        hazard_ratios(dlvs, outcome, pd.DataFrame({"age": [">89", *map(str, range(399))]}))


def test_consensus_uses_the_views_that_a_patient_has():
    scores = {"a": pd.DataFrame({"dlv1": [1.0, 2]}), "b": pd.DataFrame({"dlv1": [4.0]}, [1])}
    assert consensus_scores(scores).dlv1.tolist() == [1, 3]


def gdc_table():
    dead = np.arange(40) % 2 == 0
    return pd.DataFrame(
        {
            "vital_status": np.where(dead, "Dead", "Alive"),
            "days_to_death": np.where(dead, 100, np.nan),
            "days_to_last_follow_up": np.where(dead, 50, 900),
            "months_of_follow_up": 30,
        }
    )


def test_the_living_take_their_time_from_the_follow_up():
    outcome = survival_outcome(gdc_table(), "days_to_death", "vital_status")
    assert outcome.groupby("event")["time"].agg(set).to_dict() == {False: {900}, True: {100}}
    assert "vital_status = Dead" in outcome.attrs["coding"]


def test_patients_are_not_lost_by_their_outcome():
    table = gdc_table().rename(columns={"days_to_last_follow_up": "seen"})
    with pytest.raises(UserError, match="0% of the patients with the event and 100% of those"):
        survival_outcome(table, "days_to_death", "vital_status")
    assert len(survival_outcome(table, "days_to_death", "vital_status", follow_up="seen")) == 40
    table.loc[:3, "seen"] = np.nan
    assert len(survival_outcome(table, "seen", "vital_status")) == 36
