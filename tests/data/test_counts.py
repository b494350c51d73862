"""Counts are told from other whole numbers, and give one result however they are stored."""

import tracemalloc
import warnings

import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from scipy import sparse

from dlvpm_dist import DLVPM, UserError, load
from tests.cohorts import counts_of, prepared

random = np.random.default_rng(0)
N = 400
DEPTHS, FACTORS = random.lognormal(0, 0.5, N), random.standard_normal((2, N))
GENES = random.lognormal(4, 2, 200)
PEAKS = [f"chr1:{1000 * i + 100}-{1000 * i + 600}" for i in range(2000)]
OPEN = random.poisson(DEPTHS[:, None] * random.lognormal(-3.5, 0.7, 2000))
BURDENS = random.lognormal(-5, 1.3, (N, 1)) * random.lognormal(0, 0.7, 2000)
BULK = random.negative_binomial(5, 5 / (5 + DEPTHS[:, None] * GENES))

COUNTS = {
    "cells": ("x", counts_of(random, DEPTHS, FACTORS)),
    "bulk": ("x", BULK),
    "estimated": ("x", BULK * np.where(np.arange(200) < 30, 0.973, 1)),
    "antibodies": ("x", BULK[:, :12]),
    "fragments": ("x", OPEN),
    "binary peaks by their names": ("x", pd.DataFrame(OPEN > 0, columns=PEAKS)),
    "binary peaks by the view's name": ("scATAC", OPEN > 0),
}
OTHERS = {
    "calls": ("x", random.random((N, 2000)) < BURDENS),
    "mutation counts": ("x", random.poisson(BURDENS)),
    "mutation counts in a hypermutated cohort": ("snv", random.poisson(10 * BURDENS)),
    "copy number": ("x", (2 + random.poisson(0.4, (N, 200)) - (random.random((N, 200)) < 0.2))),
    "thresholded copy number": ("x", random.integers(-2, 3, (N, 200))),
    "genotypes": ("x", random.binomial(2, random.uniform(0.05, 0.5, 200), (N, 200))),
    "pixels": ("x", (random.normal(100, 120, (N, 200))).clip(0, 255).round()),
    "per million": ("x", BULK / BULK.sum(1, keepdims=True) * 1e6),
    "logged": ("x", np.log2(BULK + 1)),
    "intensities": ("x", random.lognormal(19, 1, (N, 200))),
}


def depth_scaling(name, values, **keys):
    views = {name: pd.DataFrame(values).astype(float), "other": FACTORS.T}
    each_view = {"transform": None, **keys}
    cohort = prepared(views, each_view=each_view, model={"n_dlvs": 2})[1]
    return cohort.preprocessors[name].depth, " ".join(cohort.account[f"View {name}"])


@pytest.mark.parametrize("kind", COUNTS)
def test_counts_are_recognised_and_the_account_says_so(kind):
    depth, account = depth_scaling(*COUNTS[kind])
    assert depth and "Recognised as counts" in account and "pareto" in account


@pytest.mark.parametrize("kind", OTHERS)
def test_other_values_are_left_alone(kind):
    assert depth_scaling(*OTHERS[kind])[0] is None


def test_the_key_decides():
    views = {"a": BULK, "b": OTHERS["per million"][1][::-1]}
    for counts in (True, False):
        model = DLVPM(2, counts=counts, epochs=0).fit(views)
        assert [bool(p.depth) for p in model.bundle_.preprocessors.values()] == [counts] * 2
    with pytest.raises(UserError, match="`counts: true`, but there are values down to -2"):
        DLVPM(2, counts=True).fit({"a": BULK, "b": OTHERS["thresholded copy number"][1]})


@pytest.fixture(scope="module")
def cells():
    own = np.random.default_rng(1)
    return {
        name: pd.DataFrame(counts_of(own, DEPTHS, FACTORS, 700)).rename(index=str, columns=str)
        for name in "ab"
    }


def as_anndata(tables):
    return {
        name: AnnData(sparse.csr_matrix(t.to_numpy()), t[[]], t.T[[]]) for name, t in tables.items()
    }


@pytest.mark.parametrize(
    "keys",
    [
        {"blend": 0.5},
        {"counts": False},
        {"encoder": "mlp", "counts": False, "preprocess": "standardize"},
    ],
    ids=["counts", "ranks", "mlp"],
)
def test_sparse_and_dense_inputs_give_one_model(cells, keys, monkeypatch):
    def scores(views):
        model = DLVPM(2, epochs=2, **keys).fit(views)
        return np.hstack([*model.transform(views).values()]), " ".join(model.account_["View a"])

    (ours, account), (from_tables, _) = scores(as_anndata(cells)), scores(cells)
    monkeypatch.setattr("dlvpm_dist.data.view_fitting._DENSEST_SPARSE", 0)
    held_dense, other_account = scores(cells)
    assert "held sparse" in account and "held sparse" not in other_account
    np.testing.assert_allclose(from_tables, ours, atol=2e-3)
    np.testing.assert_allclose(held_dense, ours, atol=2e-3)


def test_a_saved_model_scales_new_counts_by_the_genes_that_it_knows(cells, tmp_path):
    DLVPM(2, top_variance=100, epochs=0).fit(cells).save(tmp_path / "model")
    model, table = load(tmp_path / "model"), cells["a"]
    assert model.bundle_.preprocessors["a"].technical_depth
    scores = model.transform({"a": table})["a"]
    further = table.iloc[:, ::-1].assign(unknown=1000 * np.arange(N))
    np.testing.assert_allclose(model.transform({"a": further})["a"], scores, atol=1e-5)
    np.testing.assert_allclose(model.transform({"a": table[:1]})["a"], scores[:1], atol=1e-5)
    with warnings.catch_warnings(action="error"):
        panel = model.transform({"a": table[model.feature_names_["a"]]})["a"]
    assert panel.corrwith(scores).min() > 0.95 and (panel.mean() - scores.mean()).abs().max() < 0.1


def test_logged_values_are_not_taken_for_counts(cells):
    model = DLVPM(2, epochs=0).fit(cells)
    with pytest.raises(UserError, match="the model takes raw counts"):
        model.transform({"a": np.log1p(cells["a"])}, transfer=False)


def test_a_sparse_view_is_never_made_dense():
    shape = (3000, 20_000)
    views = {
        name: sparse.random_array(shape, density=0.002, format="csr", rng=seed).ceil()
        for seed, name in enumerate(["atac", "peaks"])
    }
    tracemalloc.start()
    DLVPM(2, epochs=1).fit(views)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * shape[0] * shape[1] / 2
