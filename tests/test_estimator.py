import copy
import json
import pickle
import warnings

import anndata
import mudata
import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import ParameterGrid
from sklearn.utils import estimator_checks
from torch import nn

from dlvpm_dist import DLVPM, UserError, analyze, load
from tests.cohorts import factor_views

pytestmark = pytest.mark.filterwarnings("error:View '")

N = 120
ARRAYS = factor_views(N, widths=(14, 12, 6))
IDS = [f"p{i:03d}" for i in range(N)]
SITES = pd.DataFrame({"site": np.arange(N) % 3, "age": np.linspace(30, 80, N)}, IDS)


def frames(index=IDS):
    return {v: pd.DataFrame(x.copy(), index).add_prefix(v) for v, x in ARRAYS.items()}


def quick(**parameters):
    return DLVPM(**{"n_dlvs": 2, "epochs": 2} | parameters)


def assert_same(one, other, atol=1e-5):
    assert list(one) == list(other)
    for view in one:
        np.testing.assert_allclose(one[view], other[view], atol=atol)


@pytest.fixture(scope="module")
def model():
    return quick().fit(frames())


@pytest.mark.parametrize(
    "check",
    [
        "no_attributes_set_in_init",
        "parameters_default_constructible",
        "get_params_invariance",
        "set_params",
        "estimator_cloneable",
        "estimator_repr",
        "do_not_raise_errors_in_init_or_set_params",
    ],
)
def test_scikit_learns_own_checks(check):
    getattr(estimator_checks, f"check_{check}")("DLVPM", DLVPM())


def test_clone_is_unfitted_and_refits_alike(model):
    twin = clone(model)
    for use in (twin.transform, twin.score, twin.correlations, twin.save):
        with pytest.raises(NotFittedError):
            use(frames())
    assert not hasattr(twin, "views_")
    assert_same(twin.fit_transform(frames()), model.transform(frames()), atol=0)


def test_pickled_and_saved_models_give_the_same_scores(model, tmp_path):
    model.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    for twin in (pickle.loads(pickle.dumps(model)), loaded):
        assert twin.get_params() == model.get_params()
        assert_same(twin.transform(frames()), model.transform(frames()), atol=0)
    assert {file.suffix for file in (tmp_path / "model").iterdir()} == {".json", ".safetensors"}


def test_parameters_from_a_grid_and_by_view_survive_saving(tmp_path):
    (parameters,) = ParameterGrid({"n_dlvs": np.array([2]), "l2": np.array([0.5], np.float32)})
    by_view = {"encoder": {"a": "mlp"}, "encoder_options": {"a": {"hidden": [8]}}}
    model = quick(**parameters, **by_view, preprocess="standardize", top_variance={"b": 5})
    model.fit(frames()).save(tmp_path)
    assert load(tmp_path).get_params() == model.get_params()
    assert len(model.feature_names_["b"]) == 5


def test_nothing_given_is_modified():
    views = {view: x.astype(np.float32) for view, x in ARRAYS.items()}
    views["a"][3, 2] = np.nan
    for x in views.values():
        x.flags.writeable = False
    module, sites = nn.Linear(14, 4), SITES.copy()
    weights, state = module.weight.clone(), torch.get_rng_state()
    model = quick(encoder={"a": module}, preprocess="none", edges=[("a", "b"), ("b", "c")])
    before = copy.copy(model.get_params())
    model.fit(views, confounds=sites).transform(views, confounds=sites, transfer=True)
    assert model.get_params() == before
    assert torch.equal(module.weight, weights) and module.training
    assert torch.equal(state, torch.get_rng_state())
    assert sites.equals(SITES)


def test_scoring_changes_no_weight_and_ignores_the_batch(model):
    before = copy.deepcopy(model.bundle_.network.state_dict())
    table = frames()["a"].iloc[:, 1:]
    whole = model.transform({"a": table})["a"]
    alone = pd.concat(model.transform({"a": table[i : i + 1]})["a"] for i in range(0, N, 4))
    model.score(frames())
    np.testing.assert_allclose(alone, whole[::4], atol=1e-5)
    torch.testing.assert_close(model.bundle_.network.state_dict(), before, rtol=0, atol=0)
    assert all(weight.grad is None for weight in model.bundle_.network.parameters())


def test_score_and_correlations_are_those_of_the_scores(model):
    scores, found = model.transform(frames()), model.correlations(frames())
    np.testing.assert_allclose(found.loc["a", "c"], scores["a"].corrwith(scores["c"]), atol=1e-6)
    assert model.score(frames()) == pytest.approx(found.to_numpy().mean(), abs=1e-4)
    assert model.score(frames()) > 0.6
    with pytest.raises(UserError, match="linked views"):
        model.score({"a": frames()["a"]})


@pytest.mark.parametrize(
    "index",
    [
        pd.Index(np.arange(N)[::-1] * 7, name="n"),
        pd.Index(["same"] * N),
        pd.Index([f"TCGA-AA-{i // 2:04d}-{'01' if i % 2 else '11'}A" for i in range(N)]),
        pd.MultiIndex.from_product([range(N // 2), ["x", "y"]]),
    ],
    ids=["integers", "repeated", "tumour and normal", "two levels"],
)
def test_every_row_is_scored_under_its_own_label(model, index):
    scores = model.transform({"b": frames(index)["b"]})["b"]
    assert scores.index.equals(index)
    np.testing.assert_allclose(scores, model.transform(frames())["b"], atol=1e-6)


def test_frames_align_by_an_integer_index():
    views = frames(np.arange(N) * 7)
    shuffled = {view: x.sample(frac=1, random_state=x.shape[1]) for view, x in views.items()}
    assert_same(quick().fit(shuffled).transform(views), quick().fit_transform(views), atol=0)


def test_all_kinds_of_view_give_the_same_scores(model):
    expected = model.transform(frames())
    with warnings.catch_warnings(action="ignore"):
        annotated = {view: anndata.AnnData(x) for view, x in frames().items()}
        packed = mudata.MuData(annotated)
    kinds = [np.asarray, np.ndarray.tolist, sparse.csr_matrix, torch.tensor]
    for views in [annotated, packed, *({v: k(x) for v, x in ARRAYS.items()} for k in kinds)]:
        assert_same(model.transform(views), expected)
    assert_same(quick().fit_transform(packed), expected)
    assert list(model.transform(packed)["a"].index) == IDS
    np.testing.assert_allclose(model.transform(list(ARRAYS.values()))[2], expected["c"])


def test_a_row_of_nan_is_an_absent_view():
    views = copy.deepcopy(ARRAYS)
    views["b"][:30] = np.nan
    model = quick().fit(views)
    scores = model.transform(views)
    assert np.isnan(scores["b"][:30]).all() and np.isfinite(scores["b"][30:]).all()
    expected = np.corrcoef(scores["a"][30:, 0], scores["b"][30:, 0])[0, 1]
    assert model.correlations(views).loc[("a", "b"), "dlv1"] == pytest.approx(expected, abs=1e-6)
    with pytest.raises(UserError, match="has 13 features, and was fitted with 14"):
        model.transform({"a": views["a"][:, 1:]})


def test_confounds_are_removed_however_they_are_given():
    effect = SITES["site"].to_numpy()[:, None] * 2.0
    views = {view: x + effect for view, x in frames().items()}
    arrays = {view: x.to_numpy() for view, x in views.items()}
    with warnings.catch_warnings(action="ignore"):
        packed = mudata.MuData({view: anndata.AnnData(x) for view, x in views.items()})
    packed.obs = packed.obs.join(SITES)
    for given, confounds in [
        (views, SITES[::-1]),
        (views, SITES.rename_axis("sample").reset_index()),
        (views, SITES["site"].astype("category")),
        (views, SITES.to_numpy()),
        (arrays, SITES),
        (arrays, list("xyz" * (N // 3))),
        (packed, ["site"]),
    ]:
        model = quick(epochs=0)
        scores = np.asarray(model.fit_transform(given, confounds=confounds)["a"])
        assert np.abs(np.corrcoef(scores.T, effect.T)[-1, :-1]).max() < 1e-4
        assert model.score(given, confounds=confounds) > 0.5
    with pytest.raises(UserError, match="matched by position"):
        quick().fit(arrays, confounds=SITES[1:])
    with pytest.raises(UserError, match="no column 'site'"):
        model.transform(views, confounds=SITES[["age"]])


def test_analyses_set_aside_a_sample_with_a_blank_confound(tmp_path):
    clinical = SITES.assign(site=SITES["site"].mask(np.arange(N) % 10 == 0))
    training = {view: x[:60] for view, x in frames().items()}
    model = quick(epochs=0).fit(training, confounds=clinical[["site"]])
    tested = analyze.association(model, frames(), clinical=clinical, columns="age", dlvs="all")
    assert set(tested["patients"]) == {54}
    with pytest.raises(UserError, match="held out, and have a value of site"):
        analyze.association(model, training, clinical=clinical[:60])
    model.save(tmp_path)
    held_out = {view: x[60:] for view, x in frames().items()}
    for table, patients in [(clinical, 54), (clinical.assign(site=None), 60)]:
        again = analyze.association(load(tmp_path), held_out, clinical=table, columns="age")
        assert set(again["patients"]) == {patients}


@pytest.mark.parametrize("preprocess", ["rank_normal", "standardize", "none"])
def test_a_column_constant_in_training_is_ignored(preprocess):
    views = frames()
    views["a"]["a3"] = 1.0
    model = quick(preprocess=preprocess, epochs=0).fit(views)
    assert_same(
        model.transform({"a": views["a"].assign(a3=1e9)}), model.transform({"a": views["a"]})
    )


def test_an_infinity_is_named(model):
    views = frames()
    views["b"].loc["p007", "b4"] = np.inf
    for use in (quick().fit, model.transform):
        with pytest.raises(UserError, match="View 'b': sample 'p007', feature 'b4' is infinite"):
            use(views)


def test_own_module_sees_the_columns_as_given_and_is_saved(tmp_path):
    seen = []

    def network():
        module = nn.Sequential(nn.Linear(14, 8), nn.BatchNorm1d(8), nn.Tanh())
        module.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
        return module

    views = copy.deepcopy(ARRAYS)
    views["a"][:, 4] = 0
    model = quick(encoder={"a": network()}, preprocess="none").fit(views)
    scores = model.transform(views)
    np.testing.assert_allclose(seen[-1], views["a"], rtol=1e-6)
    model.save(tmp_path)
    loaded = load(tmp_path, encoders={"a": network()})
    assert_same(loaded.transform(views), scores, atol=0)
    assert clone(loaded).fit(views).views_ == ["a", "b", "c"]
    with pytest.raises(UserError, match="runs no code"):
        load(tmp_path)
    with pytest.raises(UserError, match="do not fit the encoders"):
        load(tmp_path, encoders={"a": nn.Linear(14, 8)})


def test_a_path_matrix_equals_its_edges():
    matrix = np.array([[0, 1, 0], [1, 0, 0.5], [0, 0.5, 0]])
    labelled = pd.DataFrame(matrix, list("abc"), list("abc")).loc[list("cab"), list("bac")]
    expected = quick(edges=[("a", "b"), ("b", "c", 0.5)]).fit_transform(ARRAYS)
    for edges in (matrix, matrix.tolist(), labelled):
        assert_same(quick(edges=edges).fit_transform(ARRAYS), expected, atol=0)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"edges": np.triu(1 - np.eye(3))}, "symmetric"),
        ({"edges": np.ones((3, 3))}, "diagonal"),
        ({"edges": 1 - np.eye(2)}, "3 x 3"),
        ({"edges": np.eye(3) - 1}, "weight of 0 or more"),
        ({"edges": np.full((3, 3), np.nan)}, "finite"),
        ({"edges": pd.DataFrame(1 - np.eye(3))}, "a row and a column for a, b, c"),
        ({"edges": [("a", "b")]}, "no edge reaches c"),
        ({"edges": ("a", "b")}, "list of pairs"),
        ({"orthogonalization": "whitenning"}, "Did you mean 'whitening'"),
        ({"preprocess": "standardise"}, "Did you mean 'standardize'"),
        ({"encoder": "mlp", "encoder_options": {"hiden": [4]}}, "Did you mean 'hidden'"),
        ({"dropout": {"aa": 0.1}}, "'aa', which is no view"),
        ({"n_dlvs": 13}, "only 12 independent directions"),
        ({"workers": -1}, "workers"),
    ],
)
def test_bad_parameters_are_refused(parameters, message):
    model = quick(**parameters)
    with pytest.raises(UserError, match=message):
        model.fit(ARRAYS)
    assert not hasattr(model, "views_")


def test_bad_calls_are_refused(model):
    with pytest.raises(UserError, match="no view 'aa'"):
        model.transform({"aa": ARRAYS["a"]})
    with pytest.raises(UserError, match="without confounds"):
        model.transform(frames(), confounds=SITES)
    with pytest.raises(UserError, match="Did you mean 'transfer'"):
        model.score(frames(), transfr=True)
    with pytest.raises(UserError, match="fitted with no outcome"):
        model.predict(frames())


@pytest.mark.parametrize("name", ["model.json", "weights.safetensors", "run.json", "../run.json"])
def test_saving_destroys_nothing_else(model, tmp_path, name):
    folder = tmp_path / "model"
    folder.mkdir()
    (folder / name).write_text("{}")
    with pytest.raises(UserError):
        model.save(folder)
    with pytest.raises(UserError, match="is a file"):
        model.save(folder / name)
    assert [file.read_text() for file in tmp_path.rglob("*.*")] == ["{}"]


def test_a_damaged_or_newer_model_is_refused(model, tmp_path):
    model.save(tmp_path)
    (tmp_path / "weights.safetensors").write_bytes(b"short")
    with pytest.raises(UserError, match="damaged"):
        load(tmp_path)
    model.save(tmp_path)
    manifest = json.loads((tmp_path / "model.json").read_text())
    (tmp_path / "model.json").write_text(json.dumps(manifest | {"version": 99}))
    with pytest.raises(UserError, match="version 99"):
        load(tmp_path)


def test_a_ray_worker_gives_the_same_model(model, ray_cluster):
    on_ray = quick(workers=1).fit(frames())
    assert_same(on_ray.transform(frames()), model.transform(frames()), atol=1e-3)
