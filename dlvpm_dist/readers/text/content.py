"""A file's bytes, unpacked if need be, and what kind of file they make. Names are never trusted."""

import io
import lzma
import posixpath
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import IO, Any, Literal

import pyarrow as pa

from dlvpm_dist import storage
from dlvpm_dist.errors import UserError, some

Kind = Literal["text", "workbook", "parquet", "hdf5", "zarr", "mtx"]

_CODECS = {b"\x1f\x8b": "gzip", b"BZh": "bz2", b"\x28\xb5\x2f\xfd": "zstd"}
_XZ, _ZIP = b"\xfd7zXZ", b"PK\x03\x04"
_REFUSED = {
    b"\xd0\xcf\x11\xe0": "is an old or encrypted Excel file. Save it as .xlsx or CSV.",
    b"version https://git-lfs": "is a Git LFS pointer, not the data. Run `git lfs pull`.",
    b"<!DOCTYPE": "is a web page, not a table. Download the raw file.",
    b"<html": "is a web page, not a table. Download the raw file.",
    b"\x93NUMPY": "is a NumPy array, which has no sample IDs. Save a table with an ID column.",
    b"X\n\0\0\0": "is an R data file. Export it with write.csv, or as .h5ad.",
    b"##fileformat=VCF": "is a VCF file. Convert somatic calls to a MAF with vcf2maf, or genotypes "
    "to a table of dosages with `plink2 --vcf FILE --export A`.",
    b"RDX": "is an R data file. Export it with write.csv, or as .h5ad.",
}
# Sparse mutation matrices pack to about a two-hundredth.
_MOST_COMPRESSION, _BYTES_AT_ANY_RATIO = 400, 64 * 2**20
_DAMAGE = (OSError, EOFError, pa.ArrowInvalid, lzma.LZMAError, zipfile.BadZipFile, zlib.error)


@contextmanager
def reporting_damage(location: str) -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError as error:
        raise UserError(
            f"{location} is not UTF-8 text. Save it with that encoding (in Excel: 'CSV UTF-8')."
        ) from error
    except _DAMAGE as error:
        raise UserError(
            f"{location} cannot be read, and may be truncated or damaged ({error}). "
            "Download or write it again."
        ) from error


def _is_hidden(name: str) -> bool:
    return any(part.startswith((".", "_")) for part in posixpath.normpath(name).split("/"))


def files_in(location: str) -> list[str]:
    """The files in a folder, bar hidden ones and markers such as _SUCCESS; or the file itself."""
    if not storage.is_folder(location) or is_zarr(location):
        return [location]
    names = [name for name in storage.list_files(location) if not _is_hidden(name)]
    if not names:
        raise UserError(f"{location}: the folder is empty.")
    return [storage.join(location, name) for name in names]


def files_beside(location: str) -> dict[str, str]:
    """Find the files in the same folder as this one, by name."""
    folder = storage.parent(location)
    names = (name for name, is_folder in storage.list_folder(folder).items() if not is_folder)
    return {name: storage.join(folder, name) for name in sorted(names)}


class _Unpacking(io.RawIOBase):
    """Unpacked bytes, which stop with an error once they far outgrow those read from the file."""

    def __init__(self, location: str, file: pa.NativeFile, unpacked: IO[bytes]) -> None:
        self.location, self.file, self.unpacked, self.size = location, file, unpacked, 0

    def read(self, size: int = -1) -> bytes:
        if size < 0:
            return b"".join(iter(partial(self.read, 2**20), b""))
        content = self.unpacked.read(size)
        self.size += len(content)
        _refuse_bomb(self.location, self.file.tell(), self.size)
        return content


def _refuse_bomb(location: str, packed: int, unpacked: int) -> None:
    if unpacked > max(_BYTES_AT_ANY_RATIO, _MOST_COMPRESSION * packed):
        raise UserError(
            f"{location} unpacks to over {_MOST_COMPRESSION} times its size, which no real table "
            "does. If you trust it, unpack it yourself and name that file."
        )


def _unpack(location: str, file: pa.NativeFile) -> Any:
    start = file.read(8)
    file.seek(0)
    for magic, codec in _CODECS.items():
        if start.startswith(magic):
            return _Unpacking(location, file, pa.CompressedInputStream(file, codec))
    if start.startswith(_XZ):
        return _Unpacking(location, file, lzma.open(file))
    if start.startswith(_ZIP):
        archive = zipfile.ZipFile(file)
        _refuse_bomb(location, file.size(), sum(member.file_size for member in archive.filelist))
        names = [name for name in archive.namelist() if name[-1] != "/" and not _is_hidden(name)]
        if len(names) == 1:
            return archive.open(names[0])
        if "xl/workbook.xml" not in names:
            raise UserError(f"{location} holds {some(names)}. Unpack it and name one file.")
        file.seek(0)
    return file


@contextmanager
def open_content(location: str) -> Iterator[IO[bytes]]:
    with reporting_damage(location), storage.open_file(location) as file:
        yield _unpack(location, file)


def read_text(location: str) -> str:
    with open_content(location) as stream:
        return stream.read().decode("utf-8-sig")


def is_zarr(location: str) -> bool:
    markers = (storage.join(location, name) for name in (".zgroup", "zarr.json"))
    return storage.is_folder(location) and any(map(storage.exists, markers))


def kind_of(location: str) -> Kind:
    if is_zarr(location):
        return "zarr"
    with open_content(location) as stream:
        start = stream.read(512)
    if start.startswith(b"PAR1"):
        return "parquet"
    if start.startswith((b"\x89HDF", b"MuData (")):
        return "hdf5"
    if start.startswith(b"%%MatrixMarket"):
        return "mtx"
    if start.startswith(_ZIP):
        return "workbook"
    if start[257:262] == b"ustar":
        raise UserError(f"{location} is a tar archive. Unpack it and name a file or folder in it.")
    for magic, problem in _REFUSED.items():
        if start.lstrip().startswith(magic):
            raise UserError(f"{location} {problem}")
    return "text"


def version(location: str) -> tuple[int, int]:
    """Changes when the file does, so that a cache is never stale."""
    info = storage.info(location)
    return info.size, info.mtime_ns


@lru_cache(maxsize=4)
def _unpacked_copy(location: str, _version: tuple[int, int]) -> pa.NativeFile:
    copy = tempfile.TemporaryFile()  # noqa: SIM115 - the cache owns it
    with open_content(location) as stream:
        shutil.copyfileobj(stream, copy)
    return pa.PythonFile(copy, "r")


def read_range(location: str, start: int, stop: int) -> bytes:
    """Part of the content. A packed file cannot seek, so each process unpacks it once, to disk."""
    with open_content(location) as stream:
        plain = isinstance(stream, pa.NativeFile) and stream.seekable()
        file: pa.NativeFile = stream if plain else _unpacked_copy(location, version(location))
        return file.read_at(stop - start, start)
