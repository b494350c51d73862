"""A progress bar on a terminal, and plain lines elsewhere."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from rich.progress import MofNCompleteColumn, Progress, TaskID

from dlvpm_dist.console.messages import log, note_activity, plain_console, say

_SECONDS_BETWEEN_LINES = 3
_PHASES = {"selection": "Training for validation", "final": "Training"}


@contextmanager
def epoch_progress(enabled: bool = True) -> Iterator[Callable[[Mapping[str, Any]], None]]:
    """Show training, through the function yielded, which takes each epoch's record."""
    enabled = enabled and log.isEnabledFor(logging.INFO)
    console = plain_console()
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
            note_activity()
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
