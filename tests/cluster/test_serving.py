"""A logged model serves from an environment that MLflow builds, from the index that pip uses."""

import json
import os
import urllib.request

import pandas as pd
import pytest

from dlvpm_dist.examples.simulation import Simulation
from dlvpm_dist.pipeline.job import load_job
from dlvpm_dist.pipeline.run import run_job
from tests.processes import accepts, environment, free_port, running, wait_until


@pytest.mark.slow
def test_a_logged_model_serves_from_a_fresh_environment(tmp_path):
    job = Simulation(150, 20, site_effect=0).write(str(tmp_path / "cohort"))
    run_job(load_job(job, ["confounds=[]"]), str(tmp_path / "run"), last_stage="train")
    model = next((tmp_path / "run/mlflow").rglob("MLmodel")).parent
    variables = environment(MLFLOW_ENV_ROOT=str(tmp_path / "environments"))
    variables.pop("PYTHONPATH", None)
    manager, port = os.environ.get("DLVPM_TEST_ENV_MANAGER", "virtualenv"), free_port()
    command = ["mlflow", "models", "serve", "-m", model, "-p", port, "--env-manager", manager]
    rna = pd.read_csv(tmp_path / "cohort/rna.tsv", sep="\t", index_col=0)[:5]
    body = json.dumps({"dataframe_split": rna.to_dict("split", index=False)}).encode()
    with running(command, env=variables, cwd=tmp_path) as server:
        wait_until(lambda: server.poll() is not None or accepts(port), 1200)
        request = urllib.request.Request(
            f"http://127.0.0.1:{port}/invocations", body, {"Content-Type": "application/json"}
        )
        served = pd.DataFrame(json.load(urllib.request.urlopen(request))["predictions"])
    assert any((tmp_path / "environments").rglob("site-packages/dlvpm_dist/pyfunc.py"))
    own = pd.read_parquet(tmp_path / "run/scores.parquet").query("view == 'rna'")
    expected = own.set_index("sample").loc[rna.index, "dlv1"]
    assert served["rna:dlv1"].tolist() == pytest.approx(expected.tolist(), abs=1e-4)
