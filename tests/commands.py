"""The `dlvpm` command in this process, which spares each call the imports."""

import io
import sys
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple
from unittest.mock import patch

from dlvpm_dist.cli import main


class Done(NamedTuple):
    status: int
    text: str


def command(*arguments, status=0):
    """Run it, and check its exit status, unless that is None."""
    text, code = io.StringIO(), 0
    argv = ["dlvpm", *map(str, arguments)]
    with patch.object(sys, "argv", argv), redirect_stdout(text), redirect_stderr(text):
        try:
            main()
        except SystemExit as exit:
            code = exit.code or 0
    assert status in (None, code), text.getvalue()
    return Done(code, text.getvalue())


def settings(*changes):
    return [part for change in changes for part in ("--set", change)]


def contents(folder):
    """Every file but unfinished work, by name."""
    files = (path for path in folder.rglob("*") if path.is_file() and ".dlvpm" not in path.parts)
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def put(folder, names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"the user's {name}")
    return {name: f"the user's {name}".encode() for name in names}
