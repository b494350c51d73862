"""Targets, `n_dlvs: auto` and a clinical view, from a job to another cohort's validation."""

import numpy as np
import pandas as pd
import pytest
import yaml
from lifelines.utils import concordance_index
from sklearn.metrics import balanced_accuracy_score

from dlvpm_dist import DLVPM, UserError, analyze, load, plot, run
from dlvpm_dist.examples.simulation import Simulation
from tests.commands import command

COHORT = Simulation(samples=900, features=40, missing=0.1)
TARGETS = {
    "subtype": {},
    "score": None,
    "death": {"time": "time", "event": "event", "covariates": "age"},
}


@pytest.fixture(scope="module")
def clinical():
    random = np.random.default_rng(0)
    score = 50 + 10 * COHORT.truth["factor2"] + random.normal(0, 5, 900)
    stage = np.where(COHORT.truth["factor3"] + random.normal(0, 0.5, 900) > 0, "late", "early")
    return COHORT.clinical.assign(score=score, stage=stage)


@pytest.fixture(scope="module")
def folder(tmp_path_factory, clinical):
    """A run on two samples in three, with the others' files beside it."""
    folder, is_new = (
        tmp_path_factory.mktemp("targets"),
        pd.Series(np.arange(900) % 3 == 0, clinical.index),
    )
    for name, table in (COHORT.tables() | {"clinical": clinical}).items():
        table[~is_new[table.index]].to_csv(folder / f"{name}.csv")
        table[is_new[table.index]].rename(columns={"subtype": "type"}).to_csv(
            folder / f"new_{name}.csv"
        )
    job = {"views": {name: f"{name}.csv" for name in COHORT.names}, "clinical": "clinical.csv"}
    job["views"]["patient"] = {"columns": ["stage"]}
    job |= {"targets": TARGETS, "confounds": ["site"], "model": {"n_dlvs": "auto"}, "mlflow": False}
    job |= {"train": {"epochs": 0}, "compare": {"methods": ["linear"]}}
    job["analyses"] = {
        "loci": {},
        "association": {"columns": "age"},
        "attributions": {},
        "probe": {"labels": "subtype"},
    }
    job["analyses"] |= {"survival": {"time": "time", "event": "event"}, "predictability": {}}
    (folder / "job.yaml").write_text(yaml.safe_dump(job))
    run(folder / "job.yaml", folder / "run")
    return folder


def accuracy_of(folder):
    return pd.read_parquet(folder / "outcomes/accuracy.parquet").set_index(["target", "source"])


def check_against_independent_figures(predictions, accuracy, clinical):
    truth, ours = clinical.loc[predictions.index], accuracy.xs("The model", level="source")["value"]
    assert ours["subtype"] == pytest.approx(
        balanced_accuracy_score(truth["subtype"], predictions["subtype"])
    )
    assert ours["score"] == pytest.approx(truth["score"].corr(predictions["score"]))
    assert ours["death"] == pytest.approx(
        concordance_index(truth["time"], -predictions["death"], truth["event"])
    )
    assert ours["subtype"] > 0.8 and ours["score"] > 0.7 and ours["death"] > 0.6
    np.testing.assert_allclose(predictions["subtype:A"] + predictions["subtype:B"], 1)


def test_a_run_predicts_its_targets_and_judges_them_in_test_samples(folder, clinical):
    predictions = pd.read_parquet(folder / "run/predictions.parquet").set_index("sample")
    assert len(predictions) == 600
    check_against_independent_figures(
        predictions.query("split == 'test'"), accuracy_of(folder / "run"), clinical
    )
    comparison = pd.read_parquet(folder / "run/comparison/comparison.parquet")
    assert (comparison["predicts score (correlation)"] > 0.6).all() and len(comparison) == 2
    assert "Of 12 DLVs tried, 3 added something" in (folder / "run/report.html").read_text()


def test_a_clinical_view_has_one_dlv_and_the_others_three(folder):
    scores = pd.read_parquet(folder / "run/scores.parquet").groupby("view")[
        ["dlv1", "dlv2", "dlv3"]
    ]
    assert (scores.std() > 0).sum(axis=1).to_dict() == {
        "methylation": 3,
        "mirna": 3,
        "patient": 1,
        "rna": 3,
    }
    assert load(folder / "run").feature_names_["patient"] == ["stage = early", "stage = late"]


def test_apply_leads_with_an_external_validation(folder, clinical, tmp_path):
    views = [f"--view=rna={folder}/new_rna.csv", f"--view=patient={folder}/new_clinical.csv"]
    given = [f"--clinical={folder}/new_clinical.csv", "--column=subtype=type"]
    command("apply", folder / "run", *views, *given, "--out", tmp_path)
    predictions = pd.read_parquet(tmp_path / "predictions.parquet").set_index("sample")
    check_against_independent_figures(predictions, accuracy := accuracy_of(tmp_path), clinical)
    assert abs(accuracy.loc[("death", "Covariates alone"), "value"] - 0.5) < 0.07
    assert accuracy.xs("The model", level="source")["calibration_slope"].between(0.7, 1.4).all()
    bins = pd.read_parquet(tmp_path / "outcomes/calibration.parquet")
    assert bins["predicted"].between(bins["low"] - 0.03, bins["high"] + 0.03).mean() > 0.8
    assert (tmp_path / "report.html").read_text().split("<h2>")[1].startswith("External validation")


def test_any_view_alone_gives_the_runs_predictions_without_the_outcome(folder, clinical):
    rna, model = pd.read_csv(folder / "rna.csv", index_col=0), load(folder / "run")
    views = {name: pd.read_csv(folder / f"{name}.csv", index_col=0) for name in COHORT.names}
    views["patient"] = clinical.loc[rna.index, ["stage"]]
    stored = (
        pd.read_parquet(folder / "run/predictions.parquet")
        .set_index("sample")
        .drop(columns="split")
    )
    again = model.predict(views, confounds=clinical[["site"]]).sort_index()
    pd.testing.assert_frame_equal(again, stored, atol=1e-3)
    for name in COHORT.names:
        assert model.predict({name: views[name]}, "score")["score"].corr(clinical["score"]) > 0.6
    factors = (
        pd.read_parquet(folder / "run/factors.parquet").set_index("sample").drop(columns="split")
    )
    pd.testing.assert_frame_equal(
        model.factors(views, confounds=clinical[["site"]]).sort_index(), factors, atol=1e-3
    )


def test_every_figure_of_the_report_can_be_drawn_on_axes(folder):
    from dlvpm_dist.pipeline.revisit import report_figures
    from dlvpm_dist.report.axes import on_axes, pyplot

    figures = report_figures(str(folder / "run"))
    assert set(figures) == {file.stem for file in (folder / "run/report/figures").iterdir()}
    for figure in figures.values():
        pyplot.close(on_axes(figure.chart).figure)
    assert plot.figure(folder / "run", "outcomes-death-accuracy").get_xlabel() == "C-index"
    tables = analyze.tables("survival", folder / "run")
    texts = [text.get_text() for text in plot.kaplan_meier(tables).texts]
    assert texts[:3] == ["At risk", "low", "60"]


@pytest.mark.parametrize("samples", [300, 2600])
def test_shuffled_outcomes_are_predicted_at_chance(samples):
    cohort = Simulation(samples + 1000, 200)
    y = cohort.clinical[["subtype", "age", "time", "event"]]
    y, views = y.sample(frac=1, random_state=0).set_axis(y.index), cohort.tables()
    test = y.index[np.random.default_rng(0).permutation(len(y))[:1000]]
    model = DLVPM(3, epochs=3).fit({name: table.drop(test) for name, table in views.items()}, y)
    accuracy = model.validate({name: table.loc[test] for name, table in views.items()}, y)[
        "accuracy"
    ]
    assert len(accuracy) == 12 and (accuracy["value"] - accuracy["chance"]).abs().max() < 0.09
    assert model.predict(views)["subtype:A"].std() < 0.06


def test_a_confound_alone_predicts_nothing():
    cohort = Simulation(900, 60, site_effect=2)
    sites, views = cohort.clinical[["site"]], cohort.tables()
    y = sites["site"].str[-1].astype(int) + np.random.default_rng(0).normal(0, 0.5, 900)
    training, test = (
        {n: t[(np.arange(900) % 3 == 0) == new] for n, t in views.items()} for new in (False, True)
    )
    for confounds, low, high in [(None, 0.9, 1), (sites, -0.15, 0.15)]:
        model = DLVPM(2, epochs=0).fit(training, y.rename("y"), confounds=confounds)
        assert low < model.predict(test, confounds=confounds)["y"].corr(y) < high


@pytest.mark.parametrize("split", [{"by": "person"}, {}], ids=["split.by", "patient column"])
def test_a_patients_several_samples_do_not_make_the_predictor_sure(split, tmp_path):
    random, owners = np.random.default_rng(0), np.repeat(np.arange(60), 4)
    ids = pd.Index([f"s{number}" for number in range(240)], name="sample")
    for view in "ab":
        values = random.normal(size=(60, 80))[owners] + 0.2 * random.normal(size=(240, 80))
        pd.DataFrame(values, ids).add_prefix(view).to_csv(tmp_path / f"{view}.csv")
    clinical = {split.get("by", "patient"): owners, "y": random.normal(size=60)[owners]}
    pd.DataFrame(clinical, ids).to_csv(tmp_path / "clinical.csv")
    job = {"views": {"a": "a.csv", "b": "b.csv"}, "clinical": "clinical.csv", "split": split}
    job |= {"targets": {"y": {}}, "model": {"n_dlvs": 1}, "train": {"epochs": 0}, "mlflow": False}
    (tmp_path / "job.yaml").write_text(yaml.safe_dump(job))
    command("run", tmp_path / "job.yaml", "--out", tmp_path / "run")
    predicted = pd.read_parquet(tmp_path / "run/predictions.parquet").query("split == 'test'")["y"]
    assert predicted.std() < 0.25


def test_arrays_and_integer_labels():
    cohort = Simulation(200, 30)
    views, y = (
        [t.to_numpy() for t in cohort.tables().values()],
        np.digitize(cohort.truth["factor1"], [0]),
    )
    predicted = DLVPM(2, epochs=0).fit(views, y).predict(views)["y"]
    assert (predicted.to_numpy() == y).mean() > 0.85


@pytest.mark.parametrize(
    ("targets", "message"),
    [
        ({"sutbype": {}}, "targets.sutbype: The clinical table has no column 'sutbype'. Did you"),
        ({"death": {"time": "time"}}, "needs both `time` and `event`"),
        ({"site": {}}, "'site' is a target, so it cannot be a confound"),
        ({"score": {"type": "label"}}, "labels need 2 to 200 classes"),
        ({"subtype": {"covariates": "aeg"}}, "no column 'aeg'"),
    ],
)
def test_a_mistaken_target_is_refused_before_training(folder, tmp_path, targets, message):
    with pytest.raises(UserError, match=message):
        run(folder / "job.yaml", tmp_path, {"targets": targets})
    assert not (tmp_path / "n_dlvs.json").exists()
