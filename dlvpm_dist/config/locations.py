"""Where a path that is written in a job file points."""

import os
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager

from dlvpm_dist.errors import UserError

_DATA_VARIABLE = "DLVPM_REFERENCE_DATA"


def reference_data_folder() -> str:
    """Give the folder or URI of public data, which `dlvpm download` fills."""
    folder = os.path.expanduser(os.environ.get(_DATA_VARIABLE) or "~/dlvpm_data")
    return folder if "://" in folder else os.path.abspath(folder)


@contextmanager
def advising_download(location: str) -> Iterator[None]:
    """Add to a mistake how to fetch the file, if it belongs in the folder of public data."""
    try:
        yield
    except UserError as error:
        root = reference_data_folder().rstrip("/") + "/"
        name, slash, _ = location.removeprefix(root).partition("/")
        if not (location.startswith(root) and slash):
            raise
        raise UserError(f"{error} For public data, run: dlvpm download {name}") from None


def resolve_location(location: str, folder: str) -> str:
    """Make a location absolute. `folder` holds the job file, and may itself be a URI.

    A location may start at `$DLVPM_REFERENCE_DATA/`. No other variable is expanded, since a job
    could then copy secrets into a run's files.
    """
    if (inside := location.removeprefix(f"${_DATA_VARIABLE}/")) != location:
        location, folder = inside, reference_data_folder()
    location = os.path.expanduser(location)
    if "://" in location or os.path.isabs(location):
        return location
    if "://" not in folder:
        return os.path.abspath(os.path.join(folder, location))
    scheme, _, rest = folder.partition("://")
    path, mark, query = rest.partition("?")
    return f"{scheme}://{posixpath.normpath(posixpath.join(path, location))}{mark}{query}"
