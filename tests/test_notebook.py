"""The example notebook runs, and what it writes and draws is right."""

import json
import pickle
from pathlib import Path

import anndata
import mudata
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

from dlvpm_dist import DLVPM, UserError, analyze, load, plot
from tests.cohorts import counts_of


@pytest.fixture(scope="module")
def book():
    cells = json.loads((Path(__file__).parents[1] / "docs/notebook.ipynb").read_text())["cells"]
    names = {}
    exec("\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"), names)
    yield names
    pyplot.close("all")


def test_it_draws_every_figure_and_says_what_the_model_is(book):
    assert len(pyplot.get_fignums()) >= 10 and book["model"].n_dlvs_found_ == 3
    assert "targets: subtype, death" in repr(book["model"]) and "x 120 features" in repr(
        book["model"]
    )


def test_results_are_aligned_to_a_mudatas_rows_and_can_be_saved(book, tmp_path):
    book["data"].write(tmp_path / "data.h5mu")
    data, model = mudata.read(tmp_path / "data.h5mu"), book["model"]
    np.testing.assert_allclose(data.obsm["X_dlvpm"], book["factors"].loc[data.obs_names])
    own = model.transform({"mirna": data["mirna"]}, confounds=data.obs[["site"]])["mirna"]
    np.testing.assert_allclose(data["mirna"].obsm["X_dlvpm"], own, atol=1e-5)
    assert (
        data.obsm["dlvpm_predictions"]["subtype"].astype(str) == data.obs["subtype"]
    ).mean() > 0.85
    assert len(data.uns["dlvpm"]["variance_explained"]) == 9


def test_loadings_and_variance_equal_an_independent_calculation(book):
    tables = book["cohort"].tables()
    model = DLVPM(2, preprocess="none", epochs=0).fit({n: t[:400] for n, t in tables.items()})
    rna = tables["rna"][400:].iloc[::-1, ::-1].assign(unused=1.0)
    model.annotate(data := anndata.AnnData(rna), "rna")
    scores, rna = model.transform({"rna": rna})["rna"], rna.drop(columns="unused")
    expected = np.column_stack([rna.corrwith(scores[dlv]) for dlv in scores])
    np.testing.assert_allclose(data.varm["dlvpm_loadings"][:-1], expected, atol=1e-4)
    assert np.isnan(data.varm["dlvpm_loadings"][-1]).all()
    errors = [np.polyfit(scores[dlv], rna, 1, full=True)[1].sum() for dlv in scores]
    shares = 1 - np.array(errors) / (rna - rna.mean()).pow(2).sum(axis=None).sum()
    np.testing.assert_allclose(model.variance_explained({"rna": rna})["r2"], shares, atol=1e-4)


def test_analyses_test_only_the_samples_that_are_new(book):
    model, keys = book["model"], {"time": "time", "event": "event"}
    pd.testing.assert_frame_equal(
        analyze.survival(model, book["data"], **keys), book["survival"]["hazard_ratios"], atol=1e-3
    )
    with pytest.raises(UserError, match="fitted on all these samples"):
        analyze.loci(model, book["training"])
    loci = analyze.loci(model, book["held_out"], views="rna").query("p_all_dlvs < 0.05")
    is_noise = loci["feature"].drop_duplicates().str[3:].astype(int) >= 96
    assert is_noise.sum() < 8 < 70 < len(is_noise)


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("association", {"columns": "subtype"}),
        ("probe", {"labels": "subtype"}),
        ("mediation", {"mediator": "rna", "outcome": "mirna", "resamples": 50}),
        ("attributions", {}),
        ("predictability", {}),
    ],
)
def test_every_analysis_takes_a_fitted_model(book, name, keys):
    views = {view: part.to_df() for view, part in book["held_out"].mod.items()}
    assert len(getattr(analyze, name)(book["model"], views, clinical=book["data"].obs, **keys))


def test_a_saved_model_keeps_its_predictors_and_takes_what_needs_no_training(book, tmp_path):
    model, held_out = book["model"], book["held_out"]
    model.save(tmp_path)
    for again in (load(tmp_path), pickle.loads(pickle.dumps(model))):
        pd.testing.assert_frame_equal(again.predict(held_out), model.predict(held_out))
        assert analyze.survival(again, held_out, time="time", event="event")["joint_p"].max() < 1e-3
        with pytest.raises(UserError, match="only survival"):
            analyze.loci(again, held_out)


def test_sparse_counts_take_targets_and_analyses():
    random = np.random.default_rng(0)
    factor, depths = random.standard_normal(500), random.uniform(0.5, 1, 500)
    views = {
        name: pd.DataFrame(counts_of(random, depths, [factor])).add_prefix(name)
        for name in ("rna", "atac")
    }
    training, test = (
        {n: t[rows] for n, t in views.items()} for rows in (slice(400), slice(400, None))
    )
    model = DLVPM(1, epochs=0).fit(training, pd.Series(factor, name="y"))
    assert "held sparse" in " ".join(model.account_["View rna"])
    predicted = model.predict(test)["y"].rename(int).sort_index()
    assert (
        np.corrcoef(predicted, factor[400:])[0, 1] > 0.85
        and abs(predicted.mean() - factor[400:].mean()) < 0.15
    )
    assert (analyze.loci(model, test)["p_all_dlvs"] < 0.05).any()


def test_a_name_stays_text_and_whole():
    name = "$\\oops_" + "A_VERY_LONG_NAME_" * 4 + "$"
    ax = plot.loadings(pd.DataFrame({"view": "rna", "feature": [name], "dlv1": 0.5}), "rna")
    ax.figure.canvas.draw()
    label = ax.get_yticklabels()[0]
    assert label.get_text().replace("\n", "") == name and label.get_window_extent().x0 >= 0
