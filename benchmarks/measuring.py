"""What the benchmarks share: clocks, and commands run as a user runs them."""

import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from dlvpm_dist import __version__

PROJECT, FIRST_RELEASE = Path(__file__).resolve().parents[1], "5e3122d"
# A child's peak counts the memory of the process that started it, so that must be a small one.
_MEASURE = """
import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e9)
"""


class Usage(NamedTuple):
    seconds: float
    cpu_seconds: float
    gigabytes: float


def reference_data(*names):
    if "DLVPM_REFERENCE_DATA" not in os.environ:
        sys.exit("Set DLVPM_REFERENCE_DATA to the folder of public cohorts.")
    return Path(os.environ["DLVPM_REFERENCE_DATA"], *names).resolve()


def timed(work, *arguments, **options):
    """Seconds on the clock, and the result."""
    started = time.perf_counter()
    result = work(*arguments, **options)
    return time.perf_counter() - started, result


def dlvpm(*arguments):
    """Seconds for the whole command."""
    return timed(subprocess.run, _command(arguments), stdout=subprocess.DEVNULL, check=True)[0]


def _command(arguments):
    return [sys.executable, "-m", "dlvpm_dist", *map(str, arguments)]


def measured_dlvpm(*arguments, source=PROJECT):
    """What a command takes, with the package that lies in the folder `source`."""
    command = [sys.executable, "-c", _MEASURE, *_command(arguments)]
    done = subprocess.run(command, cwd=source, stdout=subprocess.PIPE, check=True)
    return Usage(*map(float, done.stdout.split()))


@contextmanager
def first_release():
    """A folder that holds the first release's package and jobs."""
    with tempfile.TemporaryDirectory() as folder:
        archive = ["git", "archive", FIRST_RELEASE, "dlvpm_dist", "jobs"]
        tar = subprocess.run(archive, cwd=PROJECT, capture_output=True, check=True)
        subprocess.run(["tar", "x"], input=tar.stdout, cwd=folder, check=True)
        subprocess.run([sys.executable, "-m", "compileall", "-q", folder], check=True)
        yield Path(folder)


def watched_dlvpm(*arguments):
    """Seconds for the whole command, and the peak resident gigabytes of its processes, by name."""
    started, peaks = time.perf_counter(), defaultdict(float)
    driver = psutil.Popen(_command(arguments), stdout=subprocess.DEVNULL)
    while True:
        with suppress(psutil.Error):
            for process in [driver, *driver.children(recursive=True)]:
                name = (
                    "driver" if process is driver else "".join(process.cmdline()[:1]).split(".")[0]
                )
                peaks[name] = max(peaks[name], process.memory_info().rss / 1e9)
        with suppress(psutil.TimeoutExpired):
            if driver.wait(0.25):
                sys.exit(f"dlvpm {arguments[0]} failed.")
            return time.perf_counter() - started, peaks


def run_parts(*parts):
    """Those that the command line names, or else all."""
    print(f"dlvpm-dist {__version__} on {len(os.sched_getaffinity(0))} cores", flush=True)
    sys.stdout.reconfigure(line_buffering=True)
    by_name = {part.__name__: part for part in parts}
    for name in sys.argv[1:] or by_name:
        by_name[name]()
