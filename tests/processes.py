"""Starting real servers and commands, and ending exactly those."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import psutil

PATH = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"


def environment(**variables):
    """One thread each, and nothing inherited from the tests' own embedded Ray."""
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("RAY_", "DLVPM_EMBEDDED"))}
    return kept | {"PATH": PATH, "OMP_NUM_THREADS": "1", "RAY_worker_niceness": "0"} | variables


def dlvpm(*arguments, **options):
    command = [sys.executable, "-m", "dlvpm_dist", *map(str, arguments)]
    options.setdefault("env", environment())
    return subprocess.run(command, capture_output=True, text=True, timeout=600, **options)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.1)
    return result


def accepts(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def is_running(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@contextmanager
def running(command, **options):
    """The process, which is killed at the end with all that it started."""
    options.setdefault("env", environment())
    # A shell's background jobs ignore Ctrl-C, and their children would inherit that.
    options["preexec_fn"] = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    process = psutil.Popen([str(part) for part in command], start_new_session=True, **options)
    try:
        yield process
    finally:
        family = [process, *process.children(recursive=True)] if is_running(process) else []
        for member in family:
            with suppress(psutil.NoSuchProcess):
                member.kill()
        psutil.wait_procs(family, timeout=10)


def head_environment(folder):
    """For `ray start` on this machine alone: no usage report, metadata probe or address probe."""
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    return environment(
        HOME=str(folder),
        RAY_TMPDIR=str(folder),
        RAY_AUTH_MODE="token",
        RAY_AUTH_TOKEN=os.urandom(32).hex(),
        RAY_USAGE_STATS_ENABLED="0",
        RAY_USAGE_STATS_REPORT_URL="",
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
        GLOO_SOCKET_IFNAME="lo0" if sys.platform == "darwin" else "lo",
        AWS_EC2_METADATA_DISABLED="true",
    )
