"""Files on a local disk or in object storage. A location is a path or a URI, as text."""

import errno
import json
import os
import posixpath
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any
from urllib.parse import urlsplit

import pyarrow as pa
from pyarrow import fs

from dlvpm_dist.errors import UserError


def may_pass(error: BaseException) -> bool:
    """Say whether a storage error may pass by itself, as a full or forbidden disk's will not."""
    lasting = errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EACCES, errno.ENOENT
    return isinstance(error, OSError) and error.errno not in lasting


def is_uri(location: str) -> bool:
    return "://" in location


def _split_query(location: str) -> tuple[str, str]:
    """Part a URI from its query, which can name an S3 endpoint and so must stay at the end."""
    address = location.partition("?")[0] if is_uri(location) else location
    return address, location.removeprefix(address)


def join(location: str, *names: str) -> str:
    """A location inside a folder."""
    folder, query = _split_query(location)
    return posixpath.join(folder, *names) + query


def parent(location: str) -> str:
    """The folder that holds a file or folder."""
    address, query = _split_query(absolute(location))
    return posixpath.dirname(address.rstrip("/")) + query


@cache
def _bucket_filesystem(scheme: str, bucket: str, query: str) -> fs.FileSystem:
    return fs.FileSystem.from_uri(f"{scheme}://{bucket}/?{query}")[0]


def locate(location: str) -> tuple[fs.FileSystem, str]:
    """The filesystem that holds a location, and the path within it."""
    if not is_uri(location):
        return fs.LocalFileSystem(), os.path.abspath(location)
    uri = urlsplit(location)
    if uri.scheme == "file":
        return fs.LocalFileSystem(), uri.path
    if uri.scheme not in ("s3", "gs"):
        raise UserError(f"{location}: give a local path, or an s3:// or gs:// URI.")
    bucket = uri.netloc.rpartition("@")[2]
    return _bucket_filesystem(uri.scheme, uri.netloc, uri.query), (bucket + uri.path).rstrip("/")


def absolute(location: str) -> str:
    return location if is_uri(location) else os.path.abspath(location)


def base_name(location: str) -> str:
    return posixpath.basename(locate(location)[1])


def info(location: str) -> fs.FileInfo:
    filesystem, path = locate(location)
    return filesystem.get_file_info(path)


def exists(location: str) -> bool:
    return bool(info(location).type != fs.FileType.NotFound)


def is_folder(location: str) -> bool:
    return bool(info(location).type == fs.FileType.Directory)


def file_infos(folder: str) -> dict[str, fs.FileInfo]:
    """All files below a folder, by their sorted names relative to it."""
    filesystem, path = locate(folder)
    entries = filesystem.get_file_info(fs.FileSelector(path, allow_not_found=True, recursive=True))
    files = {posixpath.relpath(entry.path, path): entry for entry in entries if entry.is_file}
    return dict(sorted(files.items()))


def list_files(folder: str) -> list[str]:
    return list(file_infos(folder))


def list_folder(folder: str) -> dict[str, bool]:
    """The names directly in a folder, and whether each is a folder."""
    filesystem, path = locate(folder)
    entries = filesystem.get_file_info(fs.FileSelector(path, allow_not_found=True))
    return {entry.base_name: not entry.is_file for entry in entries}


def open_file(location: str) -> pa.NativeFile:
    """Open a file for random access."""
    filesystem, path = locate(location)
    if not filesystem.get_file_info(path).is_file:
        raise UserError(f"{location}: there is no such file.")
    return filesystem.open_input_file(path)


@contextmanager
def create_file(location: str) -> Iterator[pa.NativeFile]:
    """Write a file that appears whole or not at all."""
    filesystem, path = locate(location)
    if not isinstance(filesystem, fs.LocalFileSystem):
        # An object appears when its stream closes, so nothing is sent until all is written.
        buffer = pa.BufferOutputStream()
        yield buffer
        with filesystem.open_output_stream(path, compression=None) as stream:
            stream.write(buffer.getvalue())
        return
    filesystem.create_dir(posixpath.dirname(path))
    partial = f"{path}.{uuid.uuid4().hex[:8]}.partial"
    try:
        with filesystem.open_output_stream(partial, compression=None) as stream:
            yield stream
        os.replace(partial, path)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else error
        raise OSError(error.errno, f"Cannot write {location}: {reason}") from error
    finally:
        with suppress(FileNotFoundError):
            os.remove(partial)


def remove(location: str) -> None:
    """Delete a file or a folder, if it exists."""
    filesystem, path = locate(location)
    with suppress(FileNotFoundError):  # A folder in Google's store may have no object of its own.
        if is_folder(location):
            filesystem.delete_dir(path)
        elif exists(location):
            filesystem.delete_file(path)


def remove_partial_files(folder: str) -> None:
    """Delete what `create_file` left when its process was killed."""
    for name in () if is_uri(folder) or not is_folder(folder) else list_files(folder):
        if re.search(r"\.[0-9a-f]{8}\.partial$", name):
            remove(join(folder, name))


def move(source: str, target: str) -> None:
    """Move a file within one disk or bucket, over any file that is there."""
    filesystem, path = locate(target)
    if isinstance(filesystem, fs.LocalFileSystem):
        filesystem.create_dir(posixpath.dirname(path))
        shutil.move(locate(source)[1], path)
    else:
        filesystem.move(locate(source)[1], path)


def read_bytes(location: str) -> bytes:
    with open_file(location) as file:
        return bytes(file.read())


def write_bytes(location: str, content: bytes) -> None:
    with create_file(location) as file:
        file.write(content)


def read_json(location: str) -> Any:
    try:
        return json.loads(read_bytes(location))
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise UserError(f"{location} is damaged: {error}") from error


def write_json(location: str, value: Any) -> None:
    write_bytes(location, (json.dumps(value, indent=1, allow_nan=False) + "\n").encode())


def matching(location: str) -> dict[str, str]:
    """Give what a location with one `*` matches, by the text that `*` stands for. Any other
    location stands alone, under an empty name."""
    address, query = _split_query(location)
    if address.count("*") != 1 or exists(location):
        return {"": location}
    before, after = address.split("*")
    (folder, _, start), end = before.rpartition("/"), after.partition("/")[0]
    pattern = re.compile(f"(?![.]){re.escape(start)}(.+){re.escape(end)}")
    entries = list_folder(folder + query or ".")
    names = sorted(match[1] for match in map(pattern.fullmatch, entries) if match)
    found = {name: f"{before}{name}{after}{query}" for name in names}
    if not (found := {name: one for name, one in found.items() if exists(one)}):
        raise UserError(f"{location}: no file or folder matches.")
    return found
