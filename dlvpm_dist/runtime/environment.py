"""Settings that Ray reads from the environment when it is imported or started."""

import os
import secrets
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

EMBEDDED_FOLDER = "DLVPM_EMBEDDED_RAY"
"""Set while an embedded Ray runs, in its driver and in all its processes."""

_QUIET_AND_QUICK = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "",
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",
    "RAY_TRAIN_METRICS_ENABLED": "0",
    "RAY_DATA_DISABLE_PROGRESS_BARS": "1",
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
}
# Where libraries look for cloud credentials, model caches and user-installed packages.
_SHARED_WITH_HOME = (".aws", ".cache", ".config", ".local", ".netrc", "Library")


def configure_before_import() -> None:
    for name, value in _QUIET_AND_QUICK.items():
        os.environ.setdefault(name, value)
    if not os.environ.get("RAY_ADDRESS") and "ray" not in sys.modules:
        # Single-node mode: Ray binds to 127.0.0.1, and makes no probe for its own address.
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"


@contextmanager
def _variables(values: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


@contextmanager
def private_folder() -> Iterator[Path]:
    """A folder for one embedded Ray. Its token and its address are known to nobody else."""
    # Ray's socket paths must stay under about 100 characters, which macOS's TMPDIR defeats.
    parent = tempfile.gettempdir() if len(tempfile.gettempdir()) < 20 else "/tmp"
    with tempfile.TemporaryDirectory(
        prefix="dlvpm", dir=parent, ignore_cleanup_errors=True
    ) as name:
        # Ray reads its token once in a process, so a second embedded Ray keeps the first one's.
        os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
        with _variables({"RAY_TMPDIR": name, EMBEDDED_FOLDER: name}):
            yield Path(name)


@contextmanager
def inherited_by_ray(folder: Path) -> Iterator[None]:
    """The environment in which to start an embedded Ray's processes."""
    home = folder / "home"
    home.mkdir()
    # Ray asks cloud metadata addresses where it is, unless it finds this file in its home.
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    for name in _SHARED_WITH_HOME:
        if (Path.home() / name).exists():
            (home / name).symlink_to(Path.home() / name)
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    values = {
        "HOME": str(home),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        # Each of Train's helpers is a process to start, and no laptop is a spot instance.
        "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
        "GLOO_SOCKET_IFNAME": loopback,
        "NCCL_SOCKET_IFNAME": loopback,
        "OMP_NUM_THREADS": "1",  # Each process then raises it to the cores that it has reserved.
    }
    with _variables(values):
        yield
