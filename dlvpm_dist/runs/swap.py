"""Putting finished drafts in the place of older files, by steps that can all be repeated."""

import logging
import os
import posixpath
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Annotated

from pydantic import AfterValidator, BaseModel

from dlvpm_dist import storage
from dlvpm_dist.runs.fingerprints import matches

log = logging.getLogger(__name__)
_REQUESTS_AT_ONCE = 16


def _inside(name: str) -> str:
    if {"", ".", ".."} & set(name.split("/")):
        raise ValueError(f"'{name}' lies outside the folder")
    return name


RelativePath = Annotated[str, AfterValidator(_inside)]


class Swap(BaseModel):
    drafts: dict[RelativePath, list[RelativePath]]
    """By draft, the files that it made."""
    old: dict[RelativePath, str]
    """The files that go, with their checksums."""

    def obstacles(self, root: str) -> list[str]:
        """List what a user has put where a new file, or its folder, must go."""
        new = {file for files in self.drafts.values() for file in files}
        folders = {str(folder) for file in new for folder in PurePosixPath(file).parents[:-1]}
        taken = [file for file in new - self.old.keys() if storage.exists(storage.join(root, file))]
        return taken + [name for name in folders if storage.info(storage.join(root, name)).is_file]

    def carry_out(self, root: str) -> None:
        sources = {
            file: storage.join(root, draft, "files", file)
            for draft, files in self.drafts.items()
            for file in files
        }

        def swap(file: str) -> None:
            target, source = storage.join(root, file), sources.get(file)
            if source and not storage.exists(source):
                return
            if storage.exists(target) and not matches(target, self.old.get(file, "")):
                stem, suffix = posixpath.splitext(file)
                kept = f"{stem}.changed-{uuid.uuid4().hex[:4]}{suffix}"
                storage.move(target, storage.join(root, kept))
                log.warning("%s had changed since it was written, and is kept as %s", target, kept)
            if source:
                storage.move(source, target)
            else:
                storage.remove(target)

        with ThreadPoolExecutor(_REQUESTS_AT_ONCE if storage.is_uri(root) else 1) as pool:
            list(pool.map(swap, sorted(self.old.keys() | sources.keys())))
        for draft in self.drafts:
            storage.remove(storage.join(root, draft))
        for folder in {posixpath.dirname(file) for file in self.old} - {""}:
            with suppress(OSError):  # Only empty folders go.
                os.removedirs(storage.join(root, folder))
