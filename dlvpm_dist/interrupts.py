"""Ending on SIGTERM as on Ctrl-C, and putting either off for a moment."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NoReturn


class Terminated(KeyboardInterrupt):
    """A scheduler asked the process to end."""


def ending_on_sigterm() -> AbstractContextManager[None]:
    def terminate(*_: object) -> NoReturn:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # A second must not cut the tidying short.
        raise Terminated

    return handling(signal.SIGTERM, terminate)


@contextmanager
def uninterrupted() -> Iterator[None]:
    received: list[int] = []

    def note(number: int, _: object) -> None:
        received.append(number)

    with handling(signal.SIGINT, note), handling(signal.SIGTERM, note):
        yield
    for number in received[:1]:
        signal.raise_signal(number)


@contextmanager
def handling(number: int, handler: Callable[..., Any] | int | None) -> Iterator[None]:
    """Set a signal's handler, and put the earlier one back. Only the main thread has any."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(number, handler or signal.SIG_DFL)
    try:
        yield
    finally:
        signal.signal(number, before or signal.SIG_DFL)
