"""The versioned JSON file that describes each stored folder. It is written last, so a folder
that has one is whole."""

from typing import Any

from dlvpm_dist import storage
from dlvpm_dist.errors import UserError

VERSIONS = {
    "model": 1,
    "cohort": 1,
    "run": 1,
    "apply": 1,
    "analysis": 1,
    "split": 1,
    "twins": 1,
    "embedder": 1,
}


def manifest_location(folder: str, kind: str) -> str:
    return storage.join(folder, f"{kind}.json")


def has_manifest(folder: str, kind: str) -> bool:
    return storage.exists(manifest_location(folder, kind))


def write_manifest(folder: str, kind: str, content: dict[str, Any]) -> None:
    header = {"format": f"dlvpm-{kind}", "version": VERSIONS[kind]}
    storage.write_json(manifest_location(folder, kind), header | content)


def read_manifest(folder: str, kind: str) -> dict[str, Any]:
    location = manifest_location(folder, kind)
    if not storage.exists(location):
        raise UserError(f"{folder} holds no {kind}: it has no {kind}.json.")
    content = storage.read_json(location)
    if not isinstance(content, dict) or content.pop("format", None) != f"dlvpm-{kind}":
        raise UserError(f"{location} was not written by dlvpm.")
    if (version := content.pop("version", None)) != VERSIONS[kind]:
        raise UserError(
            f"{location} has format version {version}, and this release reads version "
            f"{VERSIONS[kind]}. Upgrade dlvpm-dist."
        )
    return content
