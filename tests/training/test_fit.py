import numpy as np
import pytest
import torch
from torch import nn

from dlvpm_dist.errors import UserError
from dlvpm_dist.examples.simulation import Simulation
from dlvpm_dist.maths.metrics import correlations
from tests.cohorts import Fitted, factor_views

PLAIN_CCA = {"encoder": "linear", "start": "random"}
METHODS = [
    {},
    {"orthogonalization": "whitening"},
    {"orthogonalization": "whitening", "whitening": "cholesky"},
]


@pytest.mark.parametrize("method", METHODS)
def test_linear_encoders_from_a_random_start_recover_closed_form_cca(method):
    views = factor_views(250, (8, 6))
    bases = [np.linalg.qr(view - view.mean(0))[0] for view in views.values()]
    expected = np.linalg.svd(bases[0].T @ bases[1], compute_uv=False)[:3]
    train = {"epochs": 400, "batch_size": 250, "learning_rate": 0.05}
    fitted = Fitted(views, model={"n_dlvs": 3, **PLAIN_CCA, **method}, train=train)
    np.testing.assert_allclose(fitted.training.correlations[0], expected, atol=1e-4)


@pytest.mark.parametrize("start", [PLAIN_CCA, {"encoder": "linear", "shrinkage": 0}])
def test_the_six_patient_example_has_its_canonical_correlations(start):
    """From M. Bhattacharyya's lecture on DLVPM (2025): blood pressure against body shape."""
    pressure = [[120, 76], [109, 80], [130, 82], [121, 78], [135, 85], [140, 87]]
    shape = [[165, 60], [180, 80], [170, 70], [185, 85], [180, 90], [187, 87]]
    train = {"epochs": 500, "learning_rate": 0.05, "decay": 0.01}
    fitted = Fitted(
        {"pressure": pressure, "shape": shape}, model={"n_dlvs": 2, **start}, train=train
    )
    np.testing.assert_allclose(fitted.training.correlations[0], [0.72067, 0.19538], atol=2e-5)


@pytest.mark.parametrize("method", METHODS[:2])
@pytest.mark.parametrize("encoder", ["default", "mlp"])
def test_training_dlvs_are_uncorrelated_with_each_other_and_with_confounds(method, encoder):
    simulation = Simulation(300, 30, missing=0.25, site_effect=2)
    clinical = simulation.clinical[["site", "age"]]
    model = {"n_dlvs": 4, "encoder": encoder, **method}
    fitted = Fitted(
        simulation.tables(),
        clinical,
        40,
        confounds=["site", "age"],
        model=model,
        train={"epochs": 3},
    )
    training = clinical.loc[fitted.cohort.patients[:260]]
    confounds = np.column_stack([training["age"], training["site"].str.get_dummies()])
    for scores in fitted.training_scores:
        rows = ~np.isnan(scores[:, 0])
        r = np.corrcoef(scores[rows].T, confounds[rows].T)[:4]
        assert np.abs(r - np.eye(*r.shape)).max() < 1e-4
        np.testing.assert_allclose(scores[rows].std(0), 1, atol=1e-4)


def test_pure_noise_is_at_chance_on_held_out_patients():
    random = np.random.default_rng(0)
    fitted = Fitted({name: random.standard_normal((1200, 80)) for name in "abc"}, n_test=1000)
    assert fitted.training.score > 0.3 or fitted.result.choice.epochs == 0
    assert abs(fitted.test.score) < 0.03 and np.abs(fitted.test.correlations).max() < 0.11


@pytest.mark.parametrize(("n_sites", "batch_size"), [(4, 128), (30, 32)])
def test_site_is_found_when_undeclared_and_at_chance_when_declared(n_sites, batch_size):
    random = np.random.default_rng(0)
    site = random.integers(n_sites, size=2200)
    views = {
        name: random.normal(size=(n_sites, 40))[site] + random.normal(size=(2200, 40))
        for name in "ab"
    }
    keys = {
        "n_test": 1000,
        "model": {"n_dlvs": 3},
        "train": {"batch_size": batch_size, "epochs": 8},
    }
    clinical = {"site": [f"s{number}" for number in site]}
    assert Fitted(views, clinical, **keys).test.score > 0.8
    # Each site's mean is estimated from 40 or more patients, and that error is all that is left.
    assert abs(Fitted(views, clinical, confounds=["site"], **keys).test.score) < 0.06


def test_a_one_patient_site_keeps_its_patients_signal():
    views = factor_views(200, noise=0.3)
    for view in views.values():
        view[0] = 3 * view[np.abs(views["a"]).sum(1).argmax()] / 4
    site = ["lone"] + ["x", "y"] * 99 + ["x"]
    keys = {"model": {"n_dlvs": 2}, "train": {"epochs": 2}}
    adjusted, plain = (
        Fitted(views, {"site": site}, confounds=["site"], **keys),
        Fitted(views, **keys),
    )
    row = adjusted.cohort.patients.index("p00000")
    assert np.linalg.norm(plain.training_scores[0, row]) > 1.5
    np.testing.assert_allclose(
        adjusted.training_scores[0, row], plain.training_scores[0, row], atol=0.3
    )


def test_the_default_finds_what_a_linear_model_cannot():
    random = np.random.default_rng(0)
    factor = random.standard_normal((1500, 1))
    views = {
        "a": factor + 0.3 * random.standard_normal((1500, 6)),
        "b": np.abs(factor) + 0.3 * random.standard_normal((1500, 6)),
    }
    linear = Fitted(views, n_test=500, model={"n_dlvs": 1, "encoder": "linear"})
    assert (
        linear.test.score < 0.15 and Fitted(views, n_test=500, model={"n_dlvs": 1}).test.score > 0.9
    )


def test_dlvs_come_in_the_order_of_the_true_factors():
    simulation = Simulation(400, missing=0.2)
    fitted = Fitted(
        simulation.tables(), simulation.clinical, 100, confounds=["site"], model={"n_dlvs": 3}
    )
    truth = simulation.truth.loc[fitted.cohort.patients[300:]].to_numpy()
    assert np.abs(correlations(fitted.test_scores[0], truth)).min() > 0.8


@pytest.mark.parametrize("encoder", ["linear", "mlp", "attention"])
def test_each_encoder_learns_shared_factors(encoder):
    fitted = Fitted(
        factor_views(500),
        n_test=200,
        model={"n_dlvs": 2, "encoder": encoder},
        train={"epochs": 30, "learning_rate": 0.01},
    )
    assert fitted.test.score > 0.75


def test_a_users_module_is_trained_as_a_copy():
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(30, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(0.1))
    before = module[0].weight.clone()
    keys = {"model": {"n_dlvs": 2}, "train": {"epochs": 30, "learning_rate": 0.01}}
    fitted = Fitted(factor_views(500), n_test=200, modules={"a": module}, **keys)
    assert fitted.test.score > 0.75 and torch.equal(module[0].weight, before)
    assert not torch.equal(fitted.result.weights["encoders.0.module.0.weight"], before)


def test_sparsity_keeps_the_features_that_carry_signal():
    random = np.random.default_rng(0)
    views = factor_views(300, (10, 20), factors=2, noise=0.3)
    views["a"] = np.hstack([views["a"], random.standard_normal((300, 190))])
    fitted = Fitted(views, each_view={"sparsity": 0.96}, model={"n_dlvs": 2}, train={"epochs": 1})
    kept = fitted.cohort.preprocessors["a"].features
    assert len(kept) == 8 and sum(int(name) < 10 for name in kept) >= 7


@pytest.mark.parametrize("penalty", ["l1", "l2"])
def test_penalties_shrink_weights(penalty):
    def size(amount):
        model = {"n_dlvs": 2, "encoder": "mlp", "objective": "correlation", penalty: amount}
        weights = Fitted(
            factor_views(100), model=model, train={"epochs": 40, "learning_rate": 0.01}
        ).result.weights
        return weights["encoders.0.layers.1.weight"].abs().mean()

    assert size(0.1) < size(0) / 3


def test_early_stopping_ends_an_overfitting_run_and_refits_for_the_best_epoch():
    model = {"n_dlvs": 2, "encoder": "mlp", "dropout": 0, "input_noise": 0}
    fitted = Fitted(factor_views(150, noise=3), model=model, train={"epochs": 300, "patience": 5})
    selection = [r for r in fitted.result.history if r["phase"] == "selection"]
    best = max(selection, key=lambda record: record["validation"]["bits"])["epoch"]
    assert len(selection) == best + 5 < 300
    assert fitted.result.history[-1]["epoch"] == fitted.result.choice.epochs == best


def test_a_fit_is_repeatable_and_leaves_the_global_generator_alone():
    state = torch.get_rng_state()
    first, again, other = (
        Fitted(factor_views(100), seed=seed, train={"epochs": 3}) for seed in (0, 0, 1)
    )
    assert torch.equal(torch.get_rng_state(), state)
    assert np.array_equal(first.result.scores, again.result.scores)
    assert not np.array_equal(first.result.scores, other.result.scores)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"model": {"n_dlvs": 21}}, "View 'b' has only 20 independent directions"),
        ({"model": {"n_dlvs": 21, "encoder": "mlp"}}, "View 'b' has only 20 independent"),
        ({"model": {"n_dlvs": 8}, "train": {"batch_size": 8}}, "in a batch of 8"),
        ({"model": {"n_dlvs": 70}}, "Only 60 training samples have both"),
        ({"model": {"encoder_options": {"widht": 3}}}, "no option 'widht'. Did you mean 'width'"),
        (
            {"model": {"encoder": "mlp", "encoder_options": {"hidden": []}}},
            "encoder_options.hidden",
        ),
        (
            {
                "model": {"encoder": "mlp", "encoder_options": {"hidden": [2]}},
                "train": {"epochs": 1},
            },
            "fewer than 5 independent outputs|diverged",
        ),
        ({"model": {"encoder": "no_such.module:net"}}, "Cannot import the encoder"),
        ({"train": {"patience": 3}}, "needs 20 validation samples"),
        ({"train": {"learning_rate": 1e30, "epochs": 5}}, "diverged"),
    ],
)
def test_impossible_settings_are_refused(keys, message):
    with pytest.raises(UserError, match=message):
        Fitted(factor_views(60), **keys)
