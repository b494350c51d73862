"""This very release as a wheel, so that a logged model needs no copy from a package index."""

import base64
import hashlib
import zipfile
from importlib.metadata import distribution, version
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

from dlvpm_dist.version import __version__

_PACKAGE = Path(__file__).parents[1]
_INFO = f"dlvpm_dist-{__version__}.dist-info"
WHEEL = f"dlvpm_dist-{__version__}-py3-none-any.whl"


def pinned_dependencies() -> list[str]:
    needed = map(Requirement, distribution("dlvpm-dist").requires or ())
    return [f"{r.name}=={Version(version(r.name)).public}" for r in needed if not r.marker]


def write_wheel(folder: Path) -> None:
    files = {
        path.relative_to(_PACKAGE.parent).as_posix(): path.read_bytes()
        for path in sorted(_PACKAGE.rglob("*"))
        if path.is_file() and "__pycache__" not in path.parts
    }
    files[f"{_INFO}/METADATA"] = str(distribution("dlvpm-dist").read_text("METADATA")).encode()
    files[f"{_INFO}/WHEEL"] = b"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    record = [f"{name},sha256={_digest(content)},{len(content)}" for name, content in files.items()]
    files[f"{_INFO}/RECORD"] = "\n".join([*record, f"{_INFO}/RECORD,,\n"]).encode()
    folder.mkdir()
    with zipfile.ZipFile(folder / WHEEL, "w", zipfile.ZIP_DEFLATED) as wheel:
        for name, content in files.items():
            wheel.writestr(name, content)


def _digest(content: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
