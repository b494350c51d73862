"""The tile stage: cut each histology view's slides into tiles of tissue."""

import time
from collections.abc import Callable
from contextlib import nullcontext
from typing import TYPE_CHECKING

from dlvpm_dist.config.histology import SourceKind
from dlvpm_dist.config.slides import Tiling
from dlvpm_dist.errors import naming_view
from dlvpm_dist.workflows.compute import Compute
from dlvpm_dist.workflows.histology_inputs import tiles_folder
from dlvpm_dist.workflows.session import Session
from dlvpm_dist.workflows.terminal import say, show_account

if TYPE_CHECKING:
    from dlvpm_dist.slides.reads import TableStream
    from dlvpm_dist.slides.shards import SlideRecord

_SECONDS_BETWEEN_LINES = 10


def tile(session: Session) -> None:
    run, job = session.run, session.job
    for name, view in job.histology.items():
        if view.features:
            continue
        from dlvpm_dist.slides.patients import describe_tiling

        # Each slide has its own record, so the stage is never cleared as a whole.
        known = run.is_done("tile", "by slide")
        with (
            nullcontext() if known else run.stage("tile", "by slide", ["tiles"]),
            naming_view(name),
        ):
            out = tiles_folder(run.folder, name)
            records = tile_slides(*view.source, out, view.tiling, job.seed, session.compute)
        show_account({f"Tiles of {name}": describe_tiling(records, view.magnifications)})


def tile_slides(
    kind: SourceKind, location: str, out: str, settings: Tiling, seed: int, compute: Compute
) -> list["SlideRecord"]:
    from dlvpm_dist.slides.patients import list_slides, load_records, tile_cohort

    sources, tell = list_slides(kind, location), now_and_then()
    compute.check_inputs([sources[0].path, sources[-1].path])
    for done, _ in enumerate(tile_cohort(sources, out, settings, seed, compute.map), start=1):
        tell(f"Tiling: {done:,} of {len(sources):,} slides")
    return load_records(out)


def tile_stream(compute: Compute) -> "TableStream":
    """How training workers get their tiles: from Ray Data, which reads ahead, if Ray is used."""
    if compute.workers:
        from dlvpm_dist.runtime.data import stream_tables

        return stream_tables
    from dlvpm_dist.slides.reads import stream_in_turn

    return stream_in_turn


def now_and_then() -> Callable[[str], None]:
    """A function that prints news of a long task, but not too often."""
    last = time.monotonic()

    def tell(news: str) -> None:
        nonlocal last
        if time.monotonic() - last > _SECONDS_BETWEEN_LINES:
            say(news)
            last = time.monotonic()

    return tell
