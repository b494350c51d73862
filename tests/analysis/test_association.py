import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.formula.api import ols

from dlvpm_dist.analysis.association import associate


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(80, 3)), columns=["dlv1", "dlv2", "size"])
    data["size"] += 0.3 * data.dlv1
    data.loc[:9, "size"] = np.nan
    return data.assign(site=rng.choice(list("abc"), 80), grade=rng.choice(list("xyz"), 80))


def test_matches_regression_with_confounds(data):
    table = data[["grade"]].assign(size=data["size"].map(repr).where(data["size"].notna()))
    result = associate({"rna": data[["dlv1", "dlv2"]]}, table, data[["site"]])
    np.testing.assert_allclose(result.fdr, stats.false_discovery_control(result.p))
    rows = result[result.dlv == "dlv1"].set_index("variable")
    assert rows.p["size"] == pytest.approx(ols("dlv1 ~ size + site", data).fit().pvalues["size"])
    full, reduced = ols("dlv1 ~ grade + site", data).fit(), ols("dlv1 ~ site", data).fit()
    assert rows.p["grade"] == pytest.approx(full.compare_f_test(reduced)[1])
    assert rows.patients.to_dict() == {"size": 70, "grade": 80}


def test_spearman(data):
    row = associate({"rna": data[["dlv1"]]}, data[["size"]], method="spearman").iloc[0]
    assert (row.r, row.p) == pytest.approx(
        tuple(stats.spearmanr(data.dlv1[10:], data["size"][10:]))
    )


def test_untestable_variables_say_why_and_do_not_count_towards_the_fdr(data):
    table = data[["size", "site"]].assign(
        constant=2.5, empty=np.nan, female="yes", barcode=[f"id{i}" for i in range(80)]
    )
    result = associate({"rna": data[["dlv1"]]}, table, data[["site"]])
    assert result.variable[0] == "size" and result.fdr[0] == result.p[0]
    assert len(result) == 6 and result.p[1:].isna().all() and result.note[1:].str.len().gt(0).all()


def test_a_patients_variable_is_tested_on_patients_and_not_on_their_cells():
    rng = np.random.default_rng(0)
    patient = pd.Series(np.arange(600) // 30)
    scores = {"a": pd.DataFrame({"dlv1": rng.normal(size=20)[patient] + rng.normal(size=600)})}
    table = pd.DataFrame(rng.normal(size=(20, 200))[patient]).assign(of_cells=rng.normal(size=600))
    found = associate(scores, table, patient_of=patient).set_index("variable")
    assert (found.p < 0.05).mean() < 0.1 < 0.4 < (associate(scores, table).p < 0.05).mean()
    assert (found.patients[0], found.patients["of_cells"]) == (20, 600)
