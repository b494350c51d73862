"""Predicting a missing view, and training on a list of features."""

import pickle

import numpy as np
import pandas as pd
import pytest

from dlvpm_dist import DLVPM, UserError, analyze, load
from tests.cohorts import counts_of, folded_views
from tests.commands import command, settings


def tables(n, noise=(1, 1), seed=0):
    """One factor, which `c` shows with no noise, in units far from 0 and 1."""
    random = np.random.default_rng(seed)
    factor = random.standard_normal((n, 1))
    views = {
        name: factor + sd * random.standard_normal((n, 4))
        for name, sd in zip("ab", noise, strict=True)
    }
    views["c"] = 500 + 40 * factor + random.standard_normal((n, 3))
    return {name: pd.DataFrame(x).add_prefix(name) for name, x in views.items()}


@pytest.fixture(scope="module")
def model():
    return DLVPM(1, epochs=0).fit(tables(1500))


def test_it_reaches_the_best_possible_accuracy_from_each_subset_and_says_so(model):
    new, stated = tables(3000, seed=1), model.prediction_accuracy("c")
    for sources, column in [("a", "r_from_a"), ("ab", "r")]:
        predicted = model.predict({name: new[name] for name in sources}, "c")
        predicted = predicted.rename(index=int).sort_index()
        best = np.sqrt(4 * len(sources) / (1 + 4 * len(sources)))
        assert predicted.corrwith(new["c"]).mean() == pytest.approx(best, abs=0.015)
        assert stated[column].mean() == pytest.approx(best, abs=0.04)
        assert (predicted - new["c"]).std().mean() < 1.1 * 40 * np.sqrt(1 - best**2)
        assert predicted.mean().mean() == pytest.approx(500, abs=3)


def test_each_sample_uses_the_views_that_it_has(model):
    new = tables(40, seed=1)
    mixed = model.predict({"a": new["a"], "b": new["b"][:20]}, "c")
    for rows, sources in [(slice(20), "ab"), (slice(20, 40), "a")]:
        alone = model.predict({name: new[name][rows] for name in sources}, "c")
        np.testing.assert_allclose(mixed.loc[alone.index], alone, rtol=1e-4)


def test_it_finds_a_folded_factor_and_nothing_in_shuffled_samples():
    views = folded_views(1500)
    assert DLVPM(1, epochs=0).fit(views).prediction_accuracy("b")["r"].mean() > 0.5
    views["b"] = np.random.default_rng(1).permutation(views["b"])
    assert abs(DLVPM(1, epochs=0).fit(views).prediction_accuracy("b")["r"].mean()) < 0.08


def test_sparse_counts_come_back_as_counts():
    random = np.random.default_rng(0)
    depths, factors = random.lognormal(0, 0.3, 600), random.standard_normal((2, 600))
    views = {name: counts_of(random, depths, factors, 600) for name in "ab"}
    predicted = DLVPM(2, epochs=0).fit(views).predict({"a": views["a"]}, "b")
    means = pd.DataFrame(views["b"]).rename(columns=str).mean()
    assert predicted.min(axis=None) >= 0 and predicted.mean().corr(means) > 0.95


def test_a_saved_or_pickled_model_predicts_without_its_training_samples(model, tmp_path):
    new = {"a": tables(30, seed=1)["a"]}
    model.save(tmp_path, predicts=["c"])
    for other in (load(tmp_path), pickle.loads(pickle.dumps(model))):
        with pytest.raises(UserError, match="without a predictor of b"):
            other.predict(new, "b")
        np.testing.assert_allclose(other.predict(new, "c"), model.predict(new, "c"), rtol=1e-4)


def test_the_command_writes_the_view_and_an_accuracy_that_is_true(here):
    arguments = (
        "predict",
        "run",
        "--view",
        "rna=cohort/rna.tsv",
        "--target",
        "mirna",
        "--out",
        "new",
    )
    command(*arguments)
    predicted = pd.read_parquet("new/mirna.parquet").set_index("sample")
    truth = pd.read_csv("cohort/mirna.tsv", sep="\t", index_col=0)
    test = pd.read_parquet("run/scores.parquet").query("split == 'test'")["sample"].unique()
    stated = pd.read_parquet("new/accuracy/mirna.parquet").set_index("feature")
    assert (predicted.loc[test].corrwith(truth.loc[test]) - stated["r_from_rna"]).abs().max() < 0.06
    in_job = analyze.predictability("run", views="mirna").set_index("feature")
    np.testing.assert_allclose(in_job["r"], stated["r"], atol=1e-5)
    assert "--overwrite" in command(*arguments, status=2).text
    assert "its own --out" in command(*arguments[:-1], "run", status=2).text


def test_a_model_trains_on_the_listed_features_alone(here):
    genes = list(pd.read_csv("cohort/rna.tsv", sep="\t", index_col=0))[:6]
    (here / "cohort/panel.txt").write_text("\n".join([*genes[1:], "NOT_THERE"]))
    keys = "views.rna.only_features_in=panel.txt", f"views.rna.only_features={genes[0]}"
    said = command("train", "cohort/quick.yaml", "--out", "panel", *settings(*keys)).text
    assert load("panel").feature_names_["rna"] == sorted(genes) and "lacks NOT_THERE" in said
    with pytest.raises(UserError, match="none of its `only_features`"):
        DLVPM(1, only_features={"a": ["x"]}).fit(tables(50))
