"""The count stage: the number of DLVs, where the job leaves it to validation."""

from dlvpm_dist import storage
from dlvpm_dist.analysis.dlv_count import count_dlvs
from dlvpm_dist.analysis.finished_run import DLV_COUNT
from dlvpm_dist.compute import Compute
from dlvpm_dist.config.job import BaseJob
from dlvpm_dist.config.model import Auto
from dlvpm_dist.console.messages import now_doing, say
from dlvpm_dist.data.cohort import Cohort
from dlvpm_dist.report.wording import counted_dlvs
from dlvpm_dist.runs.folder import Draft, RunFolder


def count[J: BaseJob](job: J, cohort: Cohort, folder: RunFolder, key: str, compute: Compute) -> J:
    """Give the job with its number of DLVs decided."""
    if not isinstance(job.model.n_dlvs, Auto):
        folder.drop("count")
        return job
    now_doing("Counting the DLVs that add something")

    def build(draft: Draft) -> None:
        storage.write_json(draft.location(DLV_COUNT), count_dlvs(job, cohort, compute.fit))

    folder.ensure("count", key, build, ["cohort"])
    counts = storage.read_json(folder.location(DLV_COUNT))
    say(counted_dlvs(counts))
    return job.with_n_dlvs(counts["n_dlvs"])
