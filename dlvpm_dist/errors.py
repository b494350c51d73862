"""Mistakes that a user can mend, and the helpers that word them."""

import difflib
import importlib
import logging
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from types import ModuleType


class UserError(ValueError):
    """A `ValueError` for a mistake in the input, whose message names the cause and the remedy.

    The command line prints the message and exits with status 2.
    """


def suggestion(wrong: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or else lists them."""
    names = [str(name) for name in known]
    by_lower_case = {name.lower(): name for name in names}
    nearest = difflib.get_close_matches(wrong.lower(), by_lower_case, n=1)
    if nearest:
        return f"Did you mean '{by_lower_case[nearest[0]]}'?"
    return f"Choose from: {some(names, 12)}." if names else ""


def some(items: Iterable[object], most: int = 3) -> str:
    """The first few items, and how many more there are."""
    texts = [str(item) for item in items]
    more = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + more


@contextmanager
def naming(place: str) -> Iterator[None]:
    """Say where a mistake lies, before its message."""
    try:
        yield
    except UserError as error:
        raise UserError(f"{place}: {error}") from None


def naming_view(name: str) -> AbstractContextManager[None]:
    return naming(f"View '{name}'")


def is_verbose() -> bool:
    """Say whether other libraries' own messages are wanted too."""
    return logging.getLogger("dlvpm_dist").level == logging.DEBUG


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise UserError(
            f"This needs the '{error.name}' package. "
            f"In your clone of dlvpm-dist, run: pip install '.[{extra}]'"
        ) from error
