"""What the benchmarks share: clocks, and commands run as a user runs them."""

import os
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import psutil

from dlvpm_dist import __version__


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
