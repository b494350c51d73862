"""What a user sees: a progress bar on a terminal and plain lines elsewhere, and tables."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TaskID
from rich.table import Table

_SECONDS_BETWEEN_LINES = 5
_MOST_DLVS_SHOWN = 8
_PHASES = {"selection": "Choosing where to stop", "final": "Training"}


def _console() -> Console:
    # Names come from users' files, and must not be read as markup.
    return Console(markup=False, highlight=False, emoji=False, soft_wrap=True)


def say(text: str = "") -> None:
    print(text, flush=True)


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
    say(
        "\nCorrelations on "
        + ("held-out test patients" if split == "test" else "training patients")
    )
    show_table(
        ["edge", "patients", *(f"dlv{n + 1}" for n in shown)],
        [
            [
                " - ".join(e["views"]),
                f"{e['patients']:,}",
                *(f"{e['correlations'][n]:.3f}" for n in shown),
            ]
            for e in edges
        ],
    )
    say()
    splits = [
        name for name in ("training", "validation", "test") if metrics.get(name, {}).get("edges")
    ]
    show_table(
        ["patients", "score (redundancy-free)", "plain mean", "redundancy"],
        [[name, *_summary(metrics[name])] for name in splits],
    )
    if split == "training":
        say("Too few patients were held out for a test, and training scores are optimistic.")


def _summary(agreement: Mapping[str, Any]) -> list[str]:
    redundancy = sum(agreement["redundancy"].values()) / len(agreement["redundancy"])
    return [f"{v:.3f}" for v in (agreement["score"], agreement["mean_correlation"], redundancy)]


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
        for split in ("training", "validation"):
            if record.get(split, {}).get("score") is not None:
                score = f", {split} score {record[split]['score']:.3f}"
        news = f"loss {record['loss']:.3f}{score}"
        progress.update(bars[phase], completed=record["epoch"], news=news)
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
