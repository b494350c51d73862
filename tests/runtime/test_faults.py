"""Lost workers and drivers, Ctrl-C and a full disk."""

import os
import signal
import subprocess
import sys
import uuid
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pytest
import safetensors.torch
import torch
import yaml

from dlvpm_dist.compute import Compute
from dlvpm_dist.data.stored_cohort import save_cohort
from dlvpm_dist.errors import UserError
from dlvpm_dist.examples.simulation import Simulation
from dlvpm_dist.pipeline.job import load_job
from dlvpm_dist.pipeline.run import run_job
from dlvpm_dist.training.checkpoint import Checkpoint
from dlvpm_dist.training.fit import fit
from dlvpm_dist.training.plan import plan_fit
from dlvpm_dist.training.worker import Worker
from tests.cohorts import CPU, folded_views, prepared
from tests.commands import command
from tests.processes import dlvpm, environment, is_running, running, wait_until

# The driver is killed when the nth file of this name has been written, but not yet put in place.
KILLED_WHILE_WRITING = """
import os, signal, sys
name, count, replace = sys.argv.pop(1), [int(sys.argv.pop(1))], os.replace
def replace_or_die(source, target):
    count[0] -= str(target).endswith(name)
    if not count[0]:
        os.kill(os.getpid(), signal.SIGKILL)
    replace(source, target)
os.replace = replace_or_die
from dlvpm_dist.cli import main
main()
"""


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    location = Simulation(200, 30, missing=0.2).write(str(tmp_path_factory.mktemp("cohort")))
    keys = yaml.safe_load(Path(location).read_text())
    # On so few samples validation would keep the closed form, and nothing would be refitted.
    keys["model"] |= {"blend": 0.5, "encoder_options": {"width": 128}}
    keys |= {"mlflow": False, "train": {"batch_size": 64, "epochs": 40, "checkpoint_seconds": 0}}
    Path(location).write_text(yaml.safe_dump(keys))
    return location


def weights(run):
    return safetensors.torch.load_file(run / "model/weights.safetensors")


def short_plan(folder, streaming=False):
    """Both phases train, since only a network can find the folded factor."""
    keys = {
        "model": {"n_dlvs": 2},
        "train": {"batch_size": 40, "epochs": 6},
        "cohort": {"streaming": streaming},
    }
    settings, cohort = prepared(folded_views(400), folder=str(folder), **keys)
    save_cohort(cohort, str(folder))
    plan = plan_fit(settings, cohort)
    return replace(plan, shards=replace(plan.shards, held=None, folder=str(folder)))


def test_a_driver_killed_at_any_point_resumes_to_the_same_model(job, tmp_path):
    run_job(load_job(job), str(tmp_path / "whole"), last_stage="train")
    points = [
        ("000003.parquet", 1),
        ("checkpoint", 7),
        ("checkpoint", 25),
        ("scores.parquet", 1),
    ]
    for name, count in points:
        program = [sys.executable, "-c", KILLED_WHILE_WRITING, name, str(count)]
        program += ["train", job, "--out", tmp_path / "run"]
        killed = subprocess.run(program, env=environment(), capture_output=True, text=True)
        assert killed.returncode == -signal.SIGKILL, killed.stderr
    assert "Resuming" in killed.stdout
    run_job(load_job(job), str(tmp_path / "run"))
    torch.testing.assert_close(
        weights(tmp_path / "run"), weights(tmp_path / "whole"), rtol=0, atol=1e-5
    )


class Interrupted(Exception):
    pass


def interrupt_at(phase, epoch, record):
    if (record["phase"], record["epoch"]) == (phase, epoch):
        raise Interrupted


@pytest.mark.parametrize("point", [("selection", 2), ("selection", 6), ("final", 3), ("final", 6)])
def test_a_streamed_run_resumes_with_the_right_shuffle(tmp_path, point, monkeypatch):
    monkeypatch.setattr("dlvpm_dist.training.feed._SHARDS_IN_WINDOW", 3)
    plan, checkpoint = (
        short_plan(tmp_path, streaming=True),
        Checkpoint(str(tmp_path / "state"), 0),
    )
    whole = fit(plan, Worker(CPU))
    assert whole.choice.epochs == 6
    with pytest.raises(Interrupted):
        fit(plan, Worker(CPU, emit=partial(interrupt_at, *point)), checkpoint)
    np.testing.assert_array_equal(fit(plan, Worker(CPU), checkpoint).scores, whole.scores)


def test_a_damaged_checkpoint_is_not_resumed(tmp_path):
    checkpoint = Checkpoint(str(file := tmp_path / "state"), 0)
    checkpoint.save_if_due(lambda: {"weights": torch.ones(99)}, ["notes"])
    assert checkpoint.load()[1] == ["notes"]
    file.write_bytes(file.read_bytes().replace(torch.ones(9).numpy().tobytes(), bytes(36), 1))
    assert checkpoint.load() is None


def fit_and_die(plan, checkpoint, folder, worker):
    """Worker 1 dies in the selection run; then worker 0, inside a checkpoint of the final run."""
    rank, saves, save = worker.reducer.rank, [0], os.replace

    def die_once(marker):
        if not (folder / marker).exists():
            (folder / marker).touch()
            os.kill(os.getpid(), signal.SIGKILL)

    def save_or_die(source, target):
        saves[0] += 1
        if saves[0] == 7 and (folder / "first").exists():
            die_once("second")
        save(source, target)

    def emit(record):
        if rank == 1 and record["epoch"] == 3:
            die_once("first")

    os.replace = save_or_die
    return fit(plan, worker._replace(emit=emit), checkpoint)


def fail_on_one_worker(worker):
    if worker.reducer.rank == 1:
        raise UserError("only this worker's shard is bad")
    worker.reducer.sum(torch.zeros(1))


@pytest.fixture
def two_workers(ray_cluster):
    from ray import cloudpickle

    cloudpickle.register_pickle_by_value(sys.modules[__name__])
    with Compute(2, "cpu") as compute:
        yield compute


@pytest.mark.slow
def test_killed_workers_are_restarted_and_give_the_same_model(two_workers, tmp_path):
    plan, checkpoint = short_plan(tmp_path), Checkpoint(str(tmp_path / "state"), 0)
    whole = two_workers.train(partial(fit, plan), print)
    restarted = two_workers.train(partial(fit_and_die, plan, checkpoint, tmp_path), print)
    assert (tmp_path / "first").exists() and (tmp_path / "second").exists()
    torch.testing.assert_close(restarted.weights, whole.weights, rtol=0, atol=1e-5)


def test_one_workers_error_reaches_the_caller_while_the_other_waits(two_workers):
    with pytest.raises(UserError, match="only this worker's shard"):
        two_workers.train(fail_on_one_worker, print)


def numbered(number):
    return pa.table({"number": [number]})


def model_that_dies_once(folder, device):
    def model(table):
        (folder / f"{table['number'][0]} {uuid.uuid4()}").touch()
        if table["number"][0].as_py() == 20 and not (folder / "died").exists():
            (folder / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return table

    return model


@pytest.mark.slow
def test_a_lost_actor_costs_only_the_blocks_that_it_held(two_workers, tmp_path):
    reads = [partial(numbered, number) for number in range(30)]
    tables = two_workers.infer(reads, partial(model_that_dies_once, tmp_path))
    assert [table["number"][0].as_py() for table in tables] == list(range(30))
    assert 30 < len(list(tmp_path.glob("* *"))) <= 34


def test_a_task_may_carry_megabytes(two_workers):
    assert list(two_workers.map([partial(len, bytes(2**22))])) == [2**22]


def sockets_of(processes):
    for process in processes:
        if is_running(process):
            yield from process.net_connections("inet")


# After SIGKILL, two of Ray's idle agents take a minute to notice.
@pytest.mark.parametrize(
    ("how", "whole_group", "status"),
    [
        (signal.SIGTERM, False, 143),
        pytest.param(signal.SIGINT, True, 130, marks=pytest.mark.slow),
        pytest.param(signal.SIGTERM, True, 143, marks=pytest.mark.slow),
        pytest.param(signal.SIGKILL, False, -9, marks=pytest.mark.slow),
    ],
    ids=["SIGTERM", "Ctrl-C", "SIGTERM to all", "SIGKILL"],
)
def test_an_embedded_ray_stays_on_loopback_and_ends_with_its_driver(
    job, tmp_path, how, whole_group, status
):
    arguments = ["train", job, "--out", tmp_path / "run", "--set", "train.epochs=120"]
    program = [sys.executable, "-m", "dlvpm_dist", *arguments, "--workers", 2]
    with running(program, stderr=subprocess.PIPE, text=True) as driver:
        wait_until(lambda: any(tmp_path.glob("run/.*/**/*checkpoint")))
        driver.suspend()
        family = driver.children(recursive=True)
        sockets = list(sockets_of([driver, *family]))
        os.killpg(driver.pid, how) if whole_group else driver.send_signal(how)
        driver.resume()
        assert driver.wait(120) == status
        wait_until(lambda: not any(map(is_running, family)), 10 if status > 0 else 120)
        assert "Traceback" not in driver.stderr.read()
    assert status < 0 or not any(tmp_path.rglob("*.partial"))
    addresses = {end.ip for socket in sockets for end in (socket.laddr, socket.raddr) if end}
    assert any(socket.status == psutil.CONN_LISTEN for socket in sockets)
    assert addresses <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
    assert "Resuming" in command(*arguments).text


@pytest.fixture
def small_disk(tmp_path):
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=1300k", "tmpfs", tmp_path], capture_output=True
    ).returncode:
        pytest.skip("mounting a small disk needs root")
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


def test_a_full_disk_is_named_and_leaves_the_last_checkpoint_whole(job, small_disk):
    done = dlvpm("train", job, "--out", small_disk / "run")
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert "checkpoint: No space left on device" in done.stderr
    subprocess.run(["mount", "-o", "remount,size=50m", small_disk], check=True)
    assert "Resuming" in command("train", job, "--out", small_disk / "run").text
