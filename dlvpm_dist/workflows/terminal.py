"""What a user sees: a progress bar on a terminal and plain lines elsewhere, and tables."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TaskID
from rich.table import Table

_SECONDS_BETWEEN_LINES = 3
_LONGEST_SILENCE = 4
_MOST_DLVS_SHOWN = 10
_DIGITS = {"bits": 2, "trained_bits": 2, "foscttm": 4}
_PHASES = {"selection": "Training for validation", "final": "Training"}


def _console() -> Console:
    # Names come from users' files, and must not be read as markup.
    return Console(markup=False, highlight=False, emoji=False, soft_wrap=True)


class _Activity:
    """When the user last saw anything, and what is being done meanwhile."""

    shown_at = time.monotonic()
    doing = ""

    @classmethod
    def note(cls) -> None:
        cls.shown_at = time.monotonic()


def say(text: str = "") -> None:
    _Activity.note()
    print(text, flush=True)


def now_doing(description: str) -> None:
    """Name the work that `heartbeat` speaks of."""
    _Activity.doing = description


@contextmanager
def heartbeat(description: str, enabled: bool = True) -> Iterator[None]:
    """Say what is being done whenever nothing has been shown for a few seconds."""
    ended, started = threading.Event(), time.monotonic()

    def beat() -> None:
        while not ended.wait(0.25):
            if enabled and time.monotonic() - _Activity.shown_at > _LONGEST_SILENCE:
                say(f"{_Activity.doing} ({time.monotonic() - started:.0f} s in all)")

    now_doing(description)
    _Activity.note()
    thread = threading.Thread(target=beat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


def figure(value: float | None, name: str) -> str:
    """One of an agreement's figures, to the digits that mean something."""
    return "" if value is None else f"{value:.{_DIGITS.get(name, 3)}f}"


def show_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False)
    for i, name in enumerate(header):
        table.add_column(name, justify="right" if i else "left", no_wrap=True)
    for row in rows:
        table.add_row(*row)
    console = _console()
    console.width = max(console.width, 200)
    console.print(table, soft_wrap=False)


def show_account(account: Mapping[str, Sequence[str]]) -> None:
    for heading, notes in account.items():
        say("\n  ".join([heading, *notes]))
    say()


def show_metrics(metrics: Mapping[str, Any]) -> None:
    """`metrics` is the content of metrics.json."""
    split = "test" if metrics["test"]["edges"] else "training"
    edges = metrics[split]["edges"]
    shown = range(min(len(edges[0]["correlations"]), _MOST_DLVS_SHOWN))
    say("\nCorrelations on " + ("held-out test samples" if split == "test" else "training samples"))
    show_table(
        ["edge", "samples", *(f"dlv{n + 1}" for n in shown), "bits"],
        [
            [
                " - ".join(e["views"]),
                f"{e['patients']:,}",
                *(f"{e['correlations'][n]:.3f}" for n in shown),
                figure(e.get("bits"), "bits"),
            ]
            for e in edges
        ],
    )
    say()
    splits = [
        name for name in ("training", "validation", "test") if metrics.get(name, {}).get("edges")
    ]
    show_table(
        ["samples", "bits", "FOSCTTM", "score (redundancy-free)", "plain mean", "redundancy"],
        [[name, *_summary(metrics[name])] for name in splits],
    )
    if "validation" in metrics and not metrics["chosen"]["epochs"]:
        say(
            "In validation no trained network was clearly better than the closed form, so that is "
            "the model. To take the network all the same, set model.blend."
        )
    if split == "training":
        say("Too few samples were held out for a test, and training scores are optimistic.")


def _summary(agreement: Mapping[str, Any]) -> list[str]:
    redundancy = sum(agreement["redundancy"].values()) / len(agreement["redundancy"])
    names = ("bits", "foscttm", "score", "mean_correlation")
    return [*(figure(agreement.get(name), name) for name in names), f"{redundancy:.3f}"]


@contextmanager
def epoch_progress(enabled: bool = True) -> Iterator[Callable[[Mapping[str, Any]], None]]:
    """Yields a function that takes each epoch's record."""
    console = _console()
    columns: tuple[Any, ...] = (
        *Progress.get_default_columns()[:2],
        MofNCompleteColumn(),
        "{task.fields[news]}",
    )
    bars: dict[str, TaskID] = {}
    score, printed_at = "", time.monotonic()

    def show(record: Mapping[str, Any]) -> None:
        nonlocal score, printed_at
        if not enabled or "loss" not in record:
            return
        phase = _PHASES.get(record["phase"], record["phase"])
        if phase not in bars:
            bars[phase], score = progress.add_task(phase, total=record["epochs"], news=""), ""
        if record.get("validation", {}).get("bits") is not None:
            score = f", {record['validation']['bits']:.2f} bits in validation"
        news = f"loss {record['loss']:.3f}{score}"
        progress.update(bars[phase], completed=record["epoch"], news=news)
        if console.is_terminal:
            _Activity.note()
        due = time.monotonic() - printed_at > _SECONDS_BETWEEN_LINES
        if not console.is_terminal and (due or record["epoch"] in (1, record["epochs"])):
            say(f"{phase}: epoch {record['epoch']}/{record['epochs']}, {news}")
            printed_at = time.monotonic()

    progress = Progress(*columns, console=console, disable=not (enabled and console.is_terminal))
    if progress.disable:
        yield show
    else:
        with progress:
            yield show
