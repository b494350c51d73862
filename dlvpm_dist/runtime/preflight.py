"""Checks on a cluster before any work, so that what can never run fails at once."""

import os
import uuid
from collections.abc import Sequence

import ray

from dlvpm_dist import storage
from dlvpm_dist.errors import UserError

_SECONDS_FOR_A_NODE = 120
_SHARE = "Use an s3:// or gs:// URI, or a file system that every node mounts at the same path."


def check_output(folder: str) -> None:
    """Every live node must have the package, and see what this one writes in the folder."""
    if not storage.is_uri(folder) and "/runtime_resources/" in os.path.abspath(folder):
        raise UserError(
            f"{folder} lies in the job's temporary working directory, which Ray deletes. "
            f"Give --out an absolute path. {_SHARE}"
        )
    marker = storage.join(folder, ".dlvpm", f"visible-{uuid.uuid4().hex}")
    storage.write_bytes(marker, b"")
    try:
        check_visible([marker], shown=folder)
    finally:
        storage.remove(marker)


def check_visible(locations: Sequence[str], shown: str | None = None) -> None:
    def unseen() -> str | None:
        from dlvpm_dist import storage

        return next((location for location in locations if not storage.exists(location)), None)

    here = ray.get_runtime_context().get_node_id()
    nodes = [node for node in ray.nodes() if node["Alive"] and node["NodeID"] != here]
    answers = [
        ray.remote(num_cpus=0, label_selector={"ray.io/node-id": node["NodeID"]})(unseen).remote()
        for node in nodes
    ]
    for node, answer in zip(nodes, answers, strict=True):
        name = f"The node {node['NodeManagerAddress']}"
        try:
            location = ray.get(answer, timeout=_SECONDS_FOR_A_NODE)
        except ImportError as error:
            raise UserError(f"{name} lacks dlvpm-dist. Install it on every node.") from error
        except OSError as error:
            if isinstance(error, TimeoutError):
                continue  # A node that is just being lost is no reason to refuse the job.
            raise UserError(f"{name} cannot reach {shown or locations[0]}: {error}") from error
        if location:
            raise UserError(f"{name} cannot see {shown or location}. {_SHARE}")
