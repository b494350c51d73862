"""Short names for settings and files, by which a stage knows what it was made from."""

import hashlib
import json
from collections.abc import Iterable
from typing import Any

from dlvpm_dist import storage
from dlvpm_dist.config.locations import advising_download
from dlvpm_dist.config.section import Section
from dlvpm_dist.errors import UserError

# Hashing more would slow every rerun. Shards and tiles also check each page as it is read.
_MOST_BYTES_HASHED = 2**30


def fingerprint(*parts: Any) -> str:
    """Name JSON values and job sections. Defaults count, since a release may change them."""
    text = json.dumps(parts, default=lambda section: section.model_dump(mode="json"))
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def file_fingerprint(location: str) -> str:
    """Name a user's file by its content, and a folder or a large file by sizes and times."""
    with advising_download(location):
        sections = storage.matching(location)
        if "" in sections and not storage.exists(location):
            raise UserError(f"{location}: there is no such file or folder.")
    if "" not in sections:
        return fingerprint({name: file_fingerprint(one) for name, one in sections.items()})
    is_folder = storage.is_folder(location)
    files = storage.file_infos(location) if is_folder else {"": storage.info(location)}
    if is_folder or files[""].size > _MOST_BYTES_HASHED:
        return fingerprint([(name, file.size, file.mtime_ns) for name, file in files.items()])
    return _sha256(location)


def with_contents(section: Section | None) -> dict[str, Any]:
    """Give a section's values with each file's fingerprint for its location, so that moving a job
    and its data changes nothing, and editing a file does."""
    if section is None:
        return {}
    files = {key: file_fingerprint(location) for key, location in section.locations().items()}
    return section.model_dump(mode="json") | files


def checksums(folder: str, names: Iterable[str]) -> dict[str, str]:
    """Give each file's `size:hash`, or its size alone once the smaller ones fill the budget."""
    infos, found, hashed = storage.file_infos(folder), {}, 0
    for size, name in sorted((infos[name].size, name) for name in names):
        is_hashed = (hashed := hashed + size) <= _MOST_BYTES_HASHED
        found[name] = f"{size}:{_sha256(storage.join(folder, name))}" if is_hashed else str(size)
    return dict(sorted(found.items()))


def matches(location: str, checksum: str) -> bool:
    size, _, digest = checksum.partition(":")
    return str(storage.info(location).size) == size and (not digest or digest == _sha256(location))


def _sha256(location: str) -> str:
    with storage.open_file(location) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]
