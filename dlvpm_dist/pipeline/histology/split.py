"""The split of a cohort with slides. It is decided once, before any network sees a tile."""

from dataclasses import asdict

import numpy as np
import pandas as pd

from dlvpm_dist import formats, storage
from dlvpm_dist.config.histology import FEWEST_IN_TWINS_BATCH, TOO_FEW_FOR_JOINT
from dlvpm_dist.config.job import BaseJob
from dlvpm_dist.data.families import Families
from dlvpm_dist.data.matrix import RawCohort
from dlvpm_dist.data.splits import Partition
from dlvpm_dist.errors import UserError
from dlvpm_dist.pipeline.check import check_job
from dlvpm_dist.pipeline.histology.tile import Slides
from dlvpm_dist.pipeline.job import Job
from dlvpm_dist.pipeline.prepare import (
    divide_cohort,
    is_small,
    prepare_partition,
    read_with_features,
)
from dlvpm_dist.readers.ids.identifiers import respell
from dlvpm_dist.runs.folder import Draft, RunFolder
from dlvpm_dist.slides.patients import Patients, list_slides, with_tiles

TrainingTiles = dict[str, dict[int, Patients]]
"""By view, and by each magnification at which enough of them have tiles: the training patients."""


def dry_run(job: Job, folder: RunFolder, last_stage: str | None) -> None:
    """Prepare and check the cohort with random features, before hours are spent on slides."""
    if len(job.views) > 1 and is_small(
        raw := read_with_random_features(job, _patients(job, {})), job
    ):
        cohort = prepare_partition(raw, divide_cohort(raw, job), job)
        check_job(job, cohort, folder, last_stage)
        if not cohort.layout.validation and any(view.joint for view in job.histology.values()):
            raise UserError(TOO_FEW_FOR_JOINT)


def split(
    job: BaseJob, slides: Slides, folder: RunFolder, key: str
) -> tuple[Partition | None, TrainingTiles]:
    if not slides:
        return None, {}
    patients = _patients(job, slides)

    def build(draft: Draft) -> None:
        partition = divide_cohort(raw := read_with_random_features(job, patients), job)
        training, training_slides = set(partition.training), {}
        for name, ids in patients.items():
            spelt = zip(ids, respell(ids, raw.views[name].samples), strict=True)
            training_slides[name] = [own for own, common in spelt if common in training]
        content: dict[str, object] = {
            "division": asdict(partition) | {"families": partition.families.model_dump()}
        }
        content["training_slides"] = training_slides
        formats.write_manifest(draft.location(), "split", content)

    folder.ensure("split", (key, patients), build)
    stored = storage.read_json(folder.location("split.json"))
    tiles: TrainingTiles = {}
    for name, records in slides.items():
        view, training = job.histology[name], set(stored["training_slides"][name])
        records = [record for record in records if record.sample in training]
        found = {m: with_tiles(records, m) for m in view.magnifications}
        fewest = FEWEST_IN_TWINS_BATCH if view.twins else 1
        tiles[name] = {m: own for m, own in found.items() if len(own) >= fewest}
        if not tiles[name]:
            remedy = f"Twins needs {fewest}. Add slides, or set views.{name}.twins to false"
            raise UserError(
                f"View '{name}' has tiles for only {max(map(len, found.values()))} training "
                f"patients. {remedy if view.twins else 'Check the split and the filters'}."
            )
    families = Families(**stored["division"]["families"])
    return Partition(**stored["division"] | {"families": families}), tiles


def _patients(job: BaseJob, slides: Slides) -> dict[str, list[str]]:
    """List each view's patients who have tiles or, if it is not tiled, slides."""
    return {
        name: sorted(
            with_tiles(slides[name])
            if name in slides
            else {
                one.sample for slide in list_slides(view.source) for one in slide.spots or [slide]
            }
        )
        for name, view in job.histology.items()
    }


def read_with_random_features(
    job: BaseJob, patients: dict[str, list[str]], known: dict[str, pd.DataFrame] | None = None
) -> RawCohort:
    """Read the cohort, with noise for the histology views whose features are not `known`."""
    random, width = np.random.default_rng(0), 100 * job.model.n_dlvs
    noise = {v: pd.DataFrame(random.random((len(p), width)), p) for v, p in patients.items()}
    return read_with_features(job, {v: t.add_prefix("f") for v, t in noise.items()} | (known or {}))
