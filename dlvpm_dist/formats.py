"""The versioned JSON file that describes each stored folder. It is written last, so a folder
that has one is whole."""

from collections.abc import Callable, Mapping
from typing import Any

from dlvpm_dist import storage
from dlvpm_dist.errors import UserError

VERSIONS = {
    "model": 3,
    "cohort": 3,
    "run": 2,
    "apply": 1,
    "analysis": 2,
    "split": 1,
    "twins": 1,
    "embedder": 2,
    "predictor": 1,
    "outcomes": 1,
    "example": 1,
}


Manifest = dict[str, Any]
Migrations = Mapping[tuple[str, int], Callable[[Manifest], Manifest]]
"""By kind and version: the step to the next version."""


def _model_from_1(model: Manifest) -> Manifest:
    """Keep that version's encoders, give every confound to all views, and list no checksums."""
    owners = [None] * model["architecture"]["n_confounds"]
    older = {"objective": "correlation", "encoder_version": 1, "confound_owners": owners}
    return model | {"architecture": model["architecture"] | older, "files": {}}


def _cohort_from_1(cohort: Manifest) -> Manifest:
    """No view was sparse, and no sample was set aside or grouped."""
    layout = cohort["layout"]
    added = {"n_adjusted": layout["n_patients"], "sparse": [False] * len(layout["widths"])}
    return cohort | {"layout": layout | added, "families": {}}


_MIGRATIONS: Migrations = {
    ("model", 1): _model_from_1,
    ("model", 2): lambda model: model,  # Its architecture has no `refines`, and no array 16 bits.
    ("cohort", 2): lambda cohort: cohort,
    ("cohort", 1): _cohort_from_1,
    ("embedder", 1): lambda embedder: embedder,  # The backbone's new keys have defaults.
    ("analysis", 1): lambda analysis: analysis | {"outdated": True},
}


def manifest_location(folder: str, kind: str) -> str:
    return storage.join(folder, f"{kind}.json")


def has_manifest(folder: str, kind: str) -> bool:
    return storage.exists(manifest_location(folder, kind))


def write_manifest(folder: str, kind: str, content: dict[str, Any]) -> None:
    header = {"format": f"dlvpm-{kind}", "version": VERSIONS[kind]}
    storage.write_json(manifest_location(folder, kind), header | content)


def read_manifest(folder: str, kind: str, migrations: Migrations = _MIGRATIONS) -> Manifest:
    location = manifest_location(folder, kind)
    if not storage.exists(location):
        raise UserError(f"{folder} holds no {kind}: it has no {kind}.json.")
    content = storage.read_json(location)
    if not isinstance(content, dict) or content.pop("format", None) != f"dlvpm-{kind}":
        raise UserError(f"{location} was not written by dlvpm.")
    version = content.pop("version", None)
    while isinstance(version, int) and (kind, version) in migrations:
        try:
            content, version = migrations[kind, version](content), version + 1
        except (KeyError, TypeError) as error:
            raise UserError(f"{location} is damaged: {error!r}") from error
    if version != VERSIONS[kind]:
        raise UserError(
            f"{location} has format version {version}, and this release reads up to version "
            f"{VERSIONS[kind]}. Upgrade dlvpm-dist."
        )
    return content
