"""The tile stage: cut each histology view's slides into tiles of tissue."""

from dlvpm_dist import storage
from dlvpm_dist.compute import Compute
from dlvpm_dist.config.histology import Embedding, Source
from dlvpm_dist.config.job import BaseJob
from dlvpm_dist.console.messages import now_doing
from dlvpm_dist.console.results import show_account
from dlvpm_dist.errors import naming_view
from dlvpm_dist.runs.fingerprints import fingerprint
from dlvpm_dist.slides.patients import (
    by_spot,
    describe_tiling,
    list_slides,
    load_records,
    tile_cohort,
)
from dlvpm_dist.slides.shards import SlideRecord
from dlvpm_dist.slides.tiling import file_stamps

Slides = dict[str, list[SlideRecord]]
"""By view, what became of each slide or spot. A view of ready features is not tiled."""


def tile(job: BaseJob, path: str, compute: Compute) -> Slides:
    return {
        name: tile_view(name, view.source, view.embedding, job.seed, path, compute)
        for name, view in job.histology.items()
        if not view.features
    }


def tile_view(
    name: str,
    source: Source,
    settings: Embedding,
    seed: int,
    path: str,
    compute: Compute,
) -> list[SlideRecord]:
    """Tile what `tiles/VIEW` lacks. Each slide keeps its own record of its files."""
    with naming_view(name):
        sources, out = list_slides(source), storage.join(path, "tiles", name)
        compute.check_inputs([sources[0].path, sources[-1].path])
        now_doing("Tiling the slides")
        for done, _ in enumerate(tile_cohort(sources, out, settings.tiling, seed, compute.map), 1):
            now_doing(f"Tiling: {done:,} of {len(sources):,} slides")
    records = by_spot(load_records(out), sources)
    show_account({f"Tiles of {name}": describe_tiling(records, settings.magnifications)})
    return records


def slides_fingerprint(source: Source) -> str:
    """Name the files that a view's table lists."""
    return fingerprint([(s.sample, s.mpp, file_stamps(s), *s.spots) for s in list_slides(source)])
