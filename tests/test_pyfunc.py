import os

import mlflow
import numpy as np
import pandas as pd
import pytest

from dlvpm_dist import DLVPM, UserError
from dlvpm_dist.examples.simulation import Simulation
from dlvpm_dist.pyfunc import _load_pyfunc
from dlvpm_dist.runs.fingerprints import checksums
from dlvpm_dist.tracking.actions import Actions, Experiment
from dlvpm_dist.tracking.backlog import Backlog

SIMULATION = Simulation(samples=100, features=20, views=2, missing=0.2)
VIEWS, CLINICAL = SIMULATION.tables(), SIMULATION.clinical


@pytest.fixture(scope="module")
def fitted():
    return DLVPM(2, epochs=1).fit(VIEWS, confounds=CLINICAL[["site"]])


@pytest.fixture(scope="module")
def served(fitted, tmp_path_factory):
    """Logged as a run logs it, and loaded by MLflow."""
    folder = tmp_path_factory.mktemp("pyfunc")
    fitted.save(folder / "model")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{folder}/mlflow.db")
        patch.setenv("MLFLOW_EXPERIMENT_NAME", "test")
        actions = Actions(Experiment(str(folder / "artifacts")), Backlog(), str(folder))
        actions.start("", "run", 0)
        files = [f"model/{name}" for name in os.listdir(folder / "model")]
        actions.model("", checksums(str(folder), files), ["rna:dlv1"])
        return mlflow.pyfunc.load_model(f"runs:/{actions.ids['']}/model")


def test_a_dict_of_raw_tables(served, fitted):
    for extra, confounds in [({}, None), ({"clinical": CLINICAL}, CLINICAL)]:
        found = served.predict(VIEWS | extra)
        for view, expected in fitted.transform(VIEWS, confounds=confounds).items():
            pd.testing.assert_frame_equal(found[view], expected)
    assert served.get_raw_model().views_ == fitted.views_


def test_one_wide_table(served, fitted):
    scores = fitted.transform(VIEWS, confounds=CLINICAL)
    expected = pd.concat([s.add_prefix(f"{view}:") for view, s in scores.items()], axis=1)
    bare = pd.concat(VIEWS.values(), axis=1)
    named = pd.concat([x.add_prefix(f"{view}:") for view, x in VIEWS.items()], axis=1)
    nested = pd.concat(VIEWS, axis=1).assign(site=CLINICAL["site"])
    for table in (bare.join(CLINICAL), named.join(CLINICAL), nested):
        pd.testing.assert_frame_equal(served.predict(table.iloc[:, ::-1]), expected)
    one = served.predict(bare.join(CLINICAL)[:1].reset_index(names="sample")).set_index("sample")
    np.testing.assert_allclose(one.dropna(axis=1), expected[:1].dropna(axis=1), atol=1e-5)


def test_doubtful_requests_are_refused(served, tmp_path):
    with pytest.raises(UserError, match="scale differs"):
        served.predict(VIEWS["rna"] + 1000)
    with pytest.raises(UserError, match="No column holds a feature"):
        served.predict(CLINICAL)
    alike = {view: x.set_axis(VIEWS["rna"].columns, axis=1) for view, x in VIEWS.items()}
    DLVPM(2, epochs=0).fit(alike).save(tmp_path)
    with pytest.raises(UserError, match="Both rna and methylation"):
        _load_pyfunc(str(tmp_path)).predict(alike["rna"])
