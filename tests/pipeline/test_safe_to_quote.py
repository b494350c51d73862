"""Defaults that would otherwise put a wrong claim in a paper."""

import json
import re

import numpy as np
import pandas as pd
import pytest
import yaml

from dlvpm_dist import UserError, analyze, load
from dlvpm_dist.examples.simulation import Simulation
from tests.commands import command

COHORT = Simulation(300, 40, factors=2, site_effect=0)
SURVIVAL = {"survival": {"time": "time", "event": "event"}}


def run(folder, views, clinical=COHORT.clinical, *options, status=0, **keys):
    for name, table in (views | {"clinical": clinical}).items():
        table.rename_axis("sample").to_csv(folder / f"{name}.csv")
    job = {"views": {name: f"{name}.csv" for name in views}, "clinical": "clinical.csv"}
    job |= {"mlflow": False, "train": {"epochs": 0}, "model": {"n_dlvs": 4}} | keys
    (folder / "job.yaml").write_text(yaml.safe_dump(job))
    return command(
        "run", folder / "job.yaml", "--out", folder / "run", *options, status=status
    ).text


def noise(seed, index=COHORT.clinical.index, width=40):
    values = np.random.default_rng(seed).standard_normal((len(index), width))
    return pd.DataFrame(values, index).add_prefix("n")


@pytest.fixture(scope="module")
def with_noise(tmp_path_factory):
    """Two real factors in three views, a fourth view of noise, and four DLVs."""
    folder = tmp_path_factory.mktemp("with_noise")
    analyses = SURVIVAL | {
        "loci": {"permutations": 200},
        "association": {},
        "attributions": {"max_patients": 3},
    }
    analyses["mediation"] = {"mediator": "rna", "outcome": "mirna", "resamples": 200}
    compare = {"methods": ["mofa"], "resamples": 50}
    views = COHORT.tables() | {"noise": noise(0)}
    text = run(folder, views, cross_validation={}, analyses=analyses, compare=compare)
    return folder / "run", text


def table(run, name):
    return pd.read_parquet(next(run.glob(f"**/{name}.parquet")))


def test_analyses_speak_only_of_dlvs_that_hold_up_and_use_out_of_fold_scores(with_noise):
    run, text = with_noise
    assert table(run, "dlvs")["holds_up"].tolist() == [True, True, False, False]
    for name in ("loci", "association", "mediation", "attributions"):
        assert set(table(run, name)["dlv"]) == {"dlv1", "dlv2"}
    ratios = table(run, "hazard_ratios").query("method == 'dlvpm'")
    assert ratios["term"].tolist() == ["dlv1", "dlv2"] and (ratios["patients"] == 300).all()
    assert table(run, "dlvs")["returns"].tolist() == [True, True, False, False]
    assert "DLVs 3 and 4 do not return between folds" in text
    assert "The event is event = 1." in text
    assert analyze.association(run, dlvs="all")["dlv"].nunique() == 4


def test_a_view_of_noise_does_not_ruin_the_other_views_loci(with_noise):
    def found(loci):
        return loci.query("view == 'rna' and p_all_dlvs < 0.05")["feature"].nunique()

    loci = table(with_noise[0], "loci")
    as_paper = analyze.loci(with_noise[0], dlvs="all", patients="out_of_fold")
    assert found(loci) >= 28 and found(as_paper) < found(loci) / 2
    assert "r_noise" not in loci and not (loci.query("view == 'noise'")["p_all_dlvs"] < 0.05).any()


def test_mediation_does_not_favour_an_order_where_there_is_one_common_factor(with_noise):
    mediation = table(with_noise[0], "mediation")
    assert set(mediation["source"]) == {"methylation"}
    assert mediation["common_factor_fits"].all() and not mediation["singled_out"].any()
    assert "rival orders give" in with_noise[1]


def test_mofa_is_judged_on_its_own_aim_and_on_survival(with_noise):
    methods = table(with_noise[0], "comparison").set_index("method")
    assert methods.loc["mofa", "variance_explained"] > 0.1
    assert (methods["variance_explained"] > methods["variance_from_other_views"]).all()
    accuracy = table(with_noise[0], "concordance").set_index("model")
    assert accuracy.loc["MOFA+", "patients"] == 300 and accuracy.loc["MOFA+", "c_index"] > 0.6


def test_an_applied_cohorts_report_says_how_it_was_scored(with_noise, tmp_path):
    run = with_noise[0]
    (100 * COHORT.tables()["rna"].iloc[:, :30] + 500).to_csv(tmp_path / "rna.csv")
    files = "--view", f"rna={tmp_path}/rna.csv", "--clinical", run.parent / "clinical.csv"
    command("apply", run, *files, "--out", out := tmp_path / "new")
    command("survival", out, "--time", "time", "--event", "event")
    command("probe", out, "--labels", "subtype")
    page = (out / "report.html").read_text()
    for words in ("30 of 40", "by transfer", "the scale differs", "no external validation"):
        assert words in page
    assert not re.search("held.out", page, re.IGNORECASE)
    assert table(out, "hazard_ratios")["term"].tolist() == ["dlv1", "dlv2"]


def test_features_that_a_new_cohort_filled_with_zeros_count_as_absent(with_noise):
    model, rna = load(with_noise[0]), COHORT.tables()["rna"][:30]
    with pytest.raises(UserError, match=r"coverage is too low.*36 feature\(s\) are constant"):
        model.transform({"rna": rna.assign(**dict.fromkeys(rna.columns[4:], 0))})
    with pytest.warns(match="count as absent"):
        filled = model.transform({"rna": rna.assign(**dict.fromkeys(rna.columns[30:], 0))})
    pd.testing.assert_frame_equal(filled["rna"], model.transform({"rna": rna.iloc[:, :30]})["rna"])


def test_an_outcome_is_never_a_feature(tmp_path):
    views = {"x": noise(0).assign(q=COHORT.clinical["time"]), "y": noise(1)}
    run(tmp_path, views)
    refusal = command("survival", tmp_path / "run", "--time=time", "--event=event", status=2).text
    assert "'time' is also a feature of the view 'x'" in refusal
    assert "--overwrite" in run(tmp_path, views, status=2, analyses=SURVIVAL)
    text = run(tmp_path, views, COHORT.clinical, "--overwrite", analyses=SURVIVAL)
    assert "q (time)" in text and "q" not in load(tmp_path / "run").feature_names_["x"]


def test_patients_entered_twice_do_not_make_noise_agree(tmp_path):
    def twice(table):
        return pd.concat([table, table.rename(index="{}b".format)])

    views = {"x": twice(noise(0, width=500)), "y": twice(noise(1, width=500))}
    assert "No DLV holds up" in run(tmp_path, views, twice(COHORT.clinical), analyses={"loci": {}})
    test = json.loads((tmp_path / "run/metrics.json").read_text())["test"]
    assert abs(test["score"]) < 0.15 and test["edges"][0]["patients"] == 60
    assert table(tmp_path / "run", "loci").empty


def test_the_answer_names_an_undeclared_batch(tmp_path):
    plates = np.random.default_rng(0).integers(2, size=300)
    views = {name: noise(seed).add(plates, axis=0) for seed, name in enumerate("xy", 1)}
    clinical = COHORT.clinical.assign(plate=plates)
    text = run(tmp_path, views, clinical)
    assert re.search(r"plate explains most of DLV 1 \(9\d%\)\. It looks like a batch", text)
    assert "explains most" not in run(tmp_path, views, clinical, "--overwrite", confounds=["plate"])
