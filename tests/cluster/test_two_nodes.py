"""Two Ray nodes in their own network namespaces, with all data on an S3-compatible server."""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pandas as pd
import pytest

from dlvpm_dist.examples.simulation import Simulation
from dlvpm_dist.pipeline.job import load_job
from dlvpm_dist.pipeline.run import run_job
from tests.processes import head_environment, running, wait_until

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        os.geteuid() or not shutil.which("weed") or not shutil.which("ip"),
        reason="needs root, iproute2 and SeaweedFS",
    ),
]
HEAD, OTHER = "10.77.0.1", "10.77.0.2"
# Ray looks for its own address by a route to the internet, even when it is told the address.
NO_ADDRESS_DISCOVERY = """
import os, ray._common.network_utils as utils
utils.node_ip_address_from_perspective = lambda *arguments, **options: os.environ["NODE_ADDRESS"]
"""
UPLOAD = """
import pathlib, sys
from pyarrow import fs
from dlvpm_dist import storage
fs.S3FileSystem(endpoint_override=sys.argv[1], allow_bucket_creation=True).create_dir("bucket")
for file in pathlib.Path("cohort").glob("[!.]*"):
    storage.write_bytes(f"s3://bucket/{file}", file.read_bytes())
"""
DOWNLOAD = """
from dlvpm_dist import storage
storage.write_bytes("scores.parquet", storage.read_bytes("s3://bucket/run/scores.parquet"))
"""


class Node:
    """A namespace whose only link leads to the other node."""

    def __init__(self, address, home, stack):
        self.name, self.address, self.stack = f"dlvpm{os.getpid()}-{address[-1]}", address, stack
        subprocess.run(["ip", "netns", "add", self.name], check=True)
        stack.callback(subprocess.run, ["ip", "netns", "delete", self.name])
        self.home = home
        self.variables = head_environment(home) | {
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1",
            "RAY_AUTH_TOKEN": "ab" * 32,
            "GLOO_SOCKET_IFNAME": "link0",
            "NODE_ADDRESS": address,
            "PYTHONPATH": str(home),
            "AWS_ENDPOINT_URL": f"http://{HEAD}:8333",
            "AWS_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
        }

    def run(self, *command, **variables):
        command = ["ip", "netns", "exec", self.name, *map(str, command)]
        options = {"capture_output": True, "text": True, "timeout": 600}
        return subprocess.run(command, cwd=self.home, env=self.variables | variables, **options)

    def start(self, command, **options):
        command = ["ip", "netns", "exec", self.name, *command.split()]
        return self.stack.enter_context(running(command, env=self.variables, **options))

    def start_ray(self, role):
        own = f"--node-ip-address {self.address} --num-cpus 1 --object-store-memory 300000000"
        ray = self.start(f"ray start --block {role} {own}", stdout=subprocess.PIPE, text=True)
        assert any("Ray runtime started" in line for line in ray.stdout)


@pytest.fixture
def head():
    with ExitStack() as stack:
        home = Path(
            stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True))
        )
        (home / "sitecustomize.py").write_text(NO_ADDRESS_DISCOVERY)
        head, other = (Node(address, home, stack) for address in (HEAD, OTHER))
        veth = f"ip link add link0 type veth peer name link0 netns {other.name}"
        head.run(*veth.split()).check_returncode()
        for node in (head, other):
            for step in (
                f"addr add {node.address}/24 dev link0",
                "link set link0 up",
                "link set lo up",
            ):
                node.run("ip", *step.split()).check_returncode()
        head.start(
            f"weed server -s3 -ip={HEAD} -dir={home} -master.volumeSizeLimitMB=64",
            stderr=subprocess.DEVNULL,
        )
        head.start_ray("--head --port 6379 --include-dashboard false")
        other.start_ray(f"--address {HEAD}:6379")
        yield head


def test_a_streamed_run_on_two_nodes_and_s3_equals_one_process(head):
    job = Path(Simulation(300, 30, missing=0.2).write(str(head.home / "cohort")))
    job.write_text(
        job.read_text() + "train: {epochs: 3}\ncohort: {streaming: true}\nmlflow: false\n"
    )
    wait_until(lambda: not head.run("bash", "-c", f": </dev/tcp/{HEAD}/8333").returncode)
    uploaded = head.run(sys.executable, "-c", UPLOAD, f"http://{HEAD}:8333")
    assert uploaded.returncode == 0, uploaded.stderr

    # Each node has one CPU, so the two workers cannot share one.
    command = "dlvpm run s3://bucket/cohort/job.yaml --out s3://bucket/run --workers 2"
    done = head.run(*command.split(), RAY_ADDRESS=f"{HEAD}:6379")
    assert done.returncode == 0, done.stdout + done.stderr
    head.run(sys.executable, "-c", DOWNLOAD).check_returncode()
    run_job(load_job(str(job)), str(head.home / "here"))
    there, here = (pd.read_parquet(head.home / name / "scores.parquet") for name in (".", "here"))
    pd.testing.assert_frame_equal(there, here, atol=1e-3)
