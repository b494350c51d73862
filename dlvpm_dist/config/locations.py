"""Where a path that is written in a job file points."""

import os
import posixpath


def resolve_location(location: str, folder: str) -> str:
    """Make a location absolute. `folder` holds the job file, and may itself be a URI."""
    location = os.path.expanduser(location)
    if "://" in location or os.path.isabs(location):
        return location
    if "://" not in folder:
        return os.path.abspath(os.path.join(folder, location))
    scheme, _, rest = folder.partition("://")
    path, mark, query = rest.partition("?")
    return f"{scheme}://{posixpath.normpath(posixpath.join(path, location))}{mark}{query}"
