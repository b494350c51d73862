"""Short names for settings and files, by which a stage knows what it was made from."""

import hashlib
import json
from typing import Any

from dlvpm_dist import storage
from dlvpm_dist.config.section import Section
from dlvpm_dist.errors import UserError

# A larger file, or a folder, goes by sizes and times, which spares a rerun from reading it.
_MOST_BYTES_HASHED = 2**30


def fingerprint(*parts: Any) -> str:
    """Of JSON values and job sections."""
    text = json.dumps(
        parts, default=lambda section: section.model_dump(mode="json", exclude_defaults=True)
    )
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def file_fingerprint(location: str) -> str:
    if not storage.exists(location):
        raise UserError(f"{location}: there is no such file or folder.")
    if storage.is_folder(location):
        return fingerprint([(name, *_stamp(f)) for name, f in storage.file_infos(location).items()])
    if storage.info(location).size > _MOST_BYTES_HASHED:
        return fingerprint(_stamp(storage.info(location)))
    digest = hashlib.sha256()
    with storage.open_file(location) as file:
        while block := file.read(2**22):
            digest.update(block)
    return digest.hexdigest()[:16]


def with_contents(section: Section | None) -> dict[str, Any]:
    """A section's values with each file's fingerprint for its location, so that moving a job
    and its data changes nothing, and editing a file does."""
    if section is None:
        return {}
    files = {key: file_fingerprint(location) for key, location in section.locations().items()}
    return section.model_dump(mode="json", exclude_defaults=True) | files


def _stamp(info: Any) -> tuple[int, int]:
    return info.size, info.mtime_ns
