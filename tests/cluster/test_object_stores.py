"""A whole job, with slides, a sweep and a streamed cohort, on local stand-ins for S3 and GCS."""

import shutil
import subprocess
import sys
from contextlib import contextmanager
from io import BytesIO

import pandas as pd
import pytest
from pyarrow import fs

from dlvpm_dist import storage
from dlvpm_dist.examples.simulation import Simulation
from dlvpm_dist.pipeline.job import load_job
from dlvpm_dist.pipeline.run import run_job
from tests.commands import settings
from tests.histology import TINY, write_tiny_weights
from tests.processes import accepts, dlvpm, free_port, running, wait_until

pytestmark = pytest.mark.slow
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


@contextmanager
def s3(folder):
    if not shutil.which("weed"):
        pytest.skip("needs SeaweedFS")
    port = free_port()
    command = ["weed", "server", "-s3", "-ip=127.0.0.1", f"-dir={folder}", f"-s3.port={port}"]
    with running(
        [*command, f"-s3.port.grpc={free_port()}", "-master.volumeSizeLimitMB=64"], **QUIET
    ):
        wait_until(lambda: accepts(port))
        store = fs.S3FileSystem(
            endpoint_override=f"http://127.0.0.1:{port}", allow_bucket_creation=True
        )
        store.create_dir("bucket")
        yield f"s3://bucket/?endpoint_override=127.0.0.1:{port}&scheme=http&region=us-east-1"


@contextmanager
def gcs(folder):
    with running([sys.executable, "-m", "tests.cluster.gcs_server", port := free_port()], **QUIET):
        wait_until(lambda: accepts(port))
        yield f"gs://anonymous@bucket/?endpoint_override=127.0.0.1:{port}&scheme=http"


@pytest.mark.parametrize("server", [s3, gcs])
def test_the_whole_pipeline_gives_the_scores_of_a_local_disk(server, tmp_path, monkeypatch):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_EC2_METADATA_DISABLED"):
        monkeypatch.setenv(name, "true")
    cohort = Simulation(80, 30, views=2, factors=1, site_effect=0, slides=True)
    job = cohort.write(str(tmp_path / "cohort"))
    write_tiny_weights(tmp_path / "cohort/tiny.safetensors")
    keys = {"backbone": TINY, "input_size": 64}
    keys["twins"] = "{epochs: 2, batch_size: 32, hidden: [32]}"
    changes = [f"views.histology.{key}={value}" for key, value in keys.items()]
    changes += ["mlflow=false", "confounds=[]", "heatmaps=[P00]", "cohort.streaming=true"]
    changes += ["train={epochs: 2, checkpoint_seconds: 0}", "tune={learning_rate: [0.01, 0.001]}"]
    weights = "views.histology.weights={}".format
    local = load_job(job, [*changes, weights(tmp_path / "cohort/tiny.safetensors")])
    run_job(local, str(tmp_path / "here"), last_stage="train")
    with server(tmp_path) as bucket:
        for name in storage.list_files(str(tmp_path / "cohort")):
            content = (tmp_path / "cohort" / name).read_bytes()
            storage.write_bytes(storage.join(bucket, "cohort", name), content)
        changes.append(weights(storage.join(bucket, "cohort/tiny.safetensors")))
        out = storage.join(bucket, "run")
        arguments = "run", storage.join(bucket, "cohort/job.yaml"), "--out", out
        done = dlvpm(*arguments, *settings(*changes), "--workers", 2)
        assert done.returncode == 0, done.stdout + done.stderr
        assert "already trained" in dlvpm(*arguments, *settings(*changes)).stdout
        files = storage.list_files(out)
        assert "report.html" in files and not [name for name in files if name.startswith(".dlvpm")]
        there = pd.read_parquet(BytesIO(storage.read_bytes(storage.join(out, "scores.parquet"))))
    pd.testing.assert_frame_equal(
        there, pd.read_parquet(tmp_path / "here/scores.parquet"), atol=0.02
    )
