"""Lines for the user: results on standard output, and warnings and errors on standard error."""

import logging
import os
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rich import box
from rich.console import Console
from rich.table import Table

_LONGEST_SILENCE = 4

log = logging.getLogger("dlvpm_dist")


class _Terminal(logging.Handler):
    shown_at = time.monotonic()
    doing = ""

    def emit(self, record: logging.LogRecord) -> None:
        note_activity()
        stream = sys.stdout if record.levelno == logging.INFO else sys.stderr
        try:
            print(record.getMessage(), file=stream, flush=True)
        except BrokenPipeError:  # A reader such as `head` has left, and the work should go on.
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


log.addHandler(_Terminal())
log.setLevel(log.level or logging.INFO)
log.propagate = False


def say(text: str = "") -> None:
    log.info("%s", text)


def be_verbose(wanted: bool) -> None:
    """Also show what each stage decides, and Ray's and MLflow's own messages."""
    if wanted:
        log.setLevel(logging.DEBUG)


def note_activity() -> None:
    _Terminal.shown_at = time.monotonic()


def now_doing(description: str) -> None:
    """Name the work that `heartbeat` speaks of."""
    _Terminal.doing = description


@contextmanager
def heartbeat(description: str, enabled: bool = True) -> Iterator[None]:
    """Say what is being done whenever nothing has been shown for a few seconds."""
    ended, started = threading.Event(), time.monotonic()

    def beat() -> None:
        while not ended.wait(0.25):
            if enabled and time.monotonic() - _Terminal.shown_at > _LONGEST_SILENCE:
                say(f"{_Terminal.doing} ({time.monotonic() - started:.0f} s in all)")

    now_doing(description)
    note_activity()
    thread = threading.Thread(target=beat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


def plain_console(width: int | None = None) -> Console:
    # Names come from users' files, and must not be read as markup.
    return Console(markup=False, highlight=False, emoji=False, width=width, force_jupyter=False)


def show_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False)
    for i, name in enumerate(header):
        table.add_column(name, justify="right" if i else "left", no_wrap=True)
    for row in rows:
        table.add_row(*row)
    console = plain_console(width=300)
    with console.capture() as captured:
        console.print(table)
    say(captured.get().rstrip("\n"))
