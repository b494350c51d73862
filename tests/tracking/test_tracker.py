import json
import shutil
import zipfile

import pandas as pd
import pytest

from dlvpm_dist.examples.simulation import Simulation
from dlvpm_dist.pipeline.job import load_job
from dlvpm_dist.pipeline.run import run_job
from dlvpm_dist.tracking.names import flat_parameters
from dlvpm_dist.tracking.store import embedded_store
from tests.commands import command, settings
from tests.processes import dlvpm, environment, free_port


def run(folder):
    job = Simulation(150, 20).write(str(folder / "cohort"))
    run_job(load_job(job, ["train.epochs=4"]), str(folder / "run"))
    return json.loads((folder / "run/metrics.json").read_text())


@pytest.fixture(scope="module")
def tracked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tracked")
    return folder, run(folder)


def test_the_embedded_store_has_curves_figures_and_a_model_but_no_patient(tracked):
    import mlflow

    folder, metrics = tracked
    client = mlflow.MlflowClient(embedded_store(str(folder / "run")))
    (logged,) = client.search_runs([client.get_experiment_by_name("dlvpm").experiment_id])
    assert logged.info.status == "FINISHED" and logged.data.params["model.n_dlvs"] == "3"
    assert logged.data.metrics["test/score"] == pytest.approx(metrics["test"]["score"])
    for name in ("bits", "foscttm"):
        assert logged.data.metrics[f"test/{name}"] == pytest.approx(metrics["test"][name])
    # The start, four epochs, and the model that was chosen.
    assert len(client.get_metric_history(logged.info.run_id, "validation rna - mirna/dlv2")) == 6

    files = [path for path in (folder / "run/mlflow").rglob("*") if path.is_file()]
    assert any(path.suffix == ".svg" for path in files)
    for path in [p for p in files if p.suffix != ".safetensors"] + [folder / "run/mlflow.db"]:
        assert b"P017" not in path.read_bytes()

    rna = pd.read_csv(folder / "cohort/rna.tsv", sep="\t", index_col=0)
    clinical = pd.read_csv(folder / "cohort/clinical.tsv", sep="\t", index_col=0)
    served = mlflow.pyfunc.load_model(f"{logged.info.artifact_uri}/model")
    scores = served.predict({"rna": rna, "clinical": clinical})["rna"]
    own = pd.read_parquet(folder / "run/scores.parquet").query("view == 'rna'").set_index("sample")
    assert (scores - own[list(scores)]).abs().max(axis=None) < 1e-4
    assert "mirna:dlv3" in served.metadata.signature.outputs.input_names()
    datasets = {one.dataset.name for one in logged.inputs.dataset_inputs}
    assert datasets == {"rna", "methylation", "mirna"}
    model = next((folder / "run/mlflow").rglob("MLmodel")).parent
    needed = (model / "requirements.txt").read_text().split()
    (wheel,) = (name for name in needed if "dlvpm" in name)
    assert "dlvpm_dist/report/__init__.py" in zipfile.ZipFile(model / wheel).namelist()


def test_a_moved_run_keeps_its_artifacts_and_writes_to_its_new_place(tracked, tmp_path, request):
    import mlflow

    original, moved = tracked[0] / "run", tmp_path / "moved"
    kept = shutil.copytree(original, tmp_path / "kept")
    original.rename(moved)
    request.addfinalizer(lambda: kept.rename(original))
    keys = settings("train.epochs=1")
    command("train", tracked[0] / "cohort/job.yaml", "--out", moved, "--overwrite", *keys)
    client = mlflow.MlflowClient(f"sqlite:///{moved}/mlflow.db")
    runs = client.search_runs([client.get_experiment_by_name("dlvpm").experiment_id])
    assert len(runs) == 2 and not original.exists()
    for logged in runs:
        assert "model" in [file.path for file in client.list_artifacts(logged.info.run_id)]


def test_verbose_shows_mlflows_own_message(here):
    address = f"http://me:hunter2@127.0.0.1:{free_port()}"
    arguments = "train", "cohort/quick.yaml", "--out", "new", "--set", "mlflow=true", "--verbose"
    said = dlvpm(*arguments, env=environment(MLFLOW_TRACKING_URI=address)).stderr
    assert "Connection refused" in said and "hunter2" not in said and "Building train" in said


def only_run(store):
    import mlflow

    client = mlflow.MlflowClient(store)
    (logged,) = client.search_runs([client.get_experiment_by_name("dlvpm").experiment_id])
    return logged, {file.path for file in client.list_artifacts(logged.info.run_id)}


def test_metrics_outlive_an_unwritable_artifact_store_and_a_rerun_sends_the_files(tmp_path, capfd):
    import mlflow

    (tmp_path / "run").mkdir()
    (blocked := tmp_path / "artifacts").touch()
    store = embedded_store(str(tmp_path / "run"))
    mlflow.MlflowClient(store).create_experiment("dlvpm", str(blocked))
    metrics = run(tmp_path)
    warned = "".join(capfd.readouterr())
    assert "artifact store would not take" in warned and "does not answer" not in warned
    logged, files = only_run(store)
    assert logged.info.status == "FINISHED" and not files
    assert logged.data.metrics["test/bits"] == pytest.approx(metrics["test"]["bits"])
    blocked.unlink()
    command("run", tmp_path / "cohort/job.yaml", "--out", tmp_path / "run", "--set=train.epochs=4")
    assert {"job.yaml", "model", "figures"} <= only_run(store)[1]
    assert not any((tmp_path / "run/.dlvpm/mlflow").iterdir())


def test_a_run_outlives_a_dead_server_and_a_rerun_logs_it(tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:hunter2@127.0.0.1:{free_port()}")
    assert (metrics := run(tmp_path))["test"]["score"] > 0.3
    assert len(json.loads((tmp_path / "run/history.json").read_text())) == 5
    printed = "".join(capfd.readouterr())
    assert "MLflow logging failed" in printed and "hunter2" not in printed
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    command("run", tmp_path / "cohort/job.yaml", "--out", tmp_path / "run", "--set=train.epochs=4")
    logged, files = only_run(embedded_store(str(tmp_path / "run")))
    assert logged.info.status == "FINISHED" and "model" in files
    assert logged.data.metrics["test/bits"] == pytest.approx(metrics["test"]["bits"])


def test_parameters_lose_their_credentials():
    job = {"views": {"rna": {"path": "s3://key:secret@bucket/rna.tsv?token=secret"}}}
    assert flat_parameters(job) == {"views.rna.path": "s3://bucket/rna.tsv"}
