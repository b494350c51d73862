"""What a job's histology views are made from, for the keys of later stages."""

from typing import Any

from dlvpm_dist.config.job import Job


def histology_inputs(job: Job) -> dict[str, Any]:
    return {}
