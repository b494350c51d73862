"""Checks on a cluster before any work, so that what can never run fails at once."""

import ray


def cluster_has_gpus() -> bool:
    return bool(ray.cluster_resources().get("GPU"))
