"""The prepare stage: from the job's files to a cohort in the run's folder."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from dlvpm_dist.compute import Compute
from dlvpm_dist.config.job import BaseJob, Settings, View, ViewSettings
from dlvpm_dist.console.messages import now_doing
from dlvpm_dist.console.results import show_account
from dlvpm_dist.data.cohort import Cohort
from dlvpm_dist.data.matrix import RawCohort
from dlvpm_dist.data.outcomes import GuideColumns
from dlvpm_dist.data.pieces import Runner, run_in_turn
from dlvpm_dist.data.preparation import MOST_BYTES_HELD, SPARSE_OVERHEAD, prepare_cohort
from dlvpm_dist.data.rows import Rows
from dlvpm_dist.data.splits import Partition, divide
from dlvpm_dist.data.stored_cohort import load_cohort, save_cohort
from dlvpm_dist.errors import UserError
from dlvpm_dist.readers import read_cohort, read_ids
from dlvpm_dist.readers.ids.id_lists import listed_ids
from dlvpm_dist.runs.folder import Draft, RunFolder


class Embedded(NamedTuple):
    """A histology view, as a row of features for each patient."""

    means: pd.DataFrame
    notes: list[str]
    embedders: str
    """The folder of the networks that made them."""


def prepare(
    job: BaseJob,
    read: Callable[[], RawCohort],
    partition: Partition | None,
    folder: RunFolder,
    key: str,
    compute: Compute,
    may_replace: bool,
) -> Cohort:
    """Split and preprocess the cohort. A `partition` is one that was decided before Twins."""
    now_doing("Reading and preparing the cohort")
    if len(job.views) == 1:
        raise UserError(
            "A path model needs a second view. The features of this one are in "
            f"{folder.location(f'features/{next(iter(job.views))}')}; `dlvpm embed` stops there."
        )
    made: list[Cohort] = []

    def build(draft: Draft) -> None:
        draft.clear()
        raw, out = read(), draft.location("cohort")
        roles = partition or divide_cohort(
            raw, job, run_in_turn if is_small(raw, job) else compute.map
        )
        made.append(prepare_partition(raw, roles, job, out, compute.map))
        del raw
        save_cohort(made[0], out)
        pa.default_memory_pool().release_unused()

    reads = [f"features/{view}" for view in job.histology]
    folder.ensure("prepare", key, build, reads)
    cohort = made[0] if made else load_cohort(folder.location("cohort"))
    # An analysis can be added without preparing again, unless its outcome was taken as a feature.
    if not made and may_replace and cohort.features_among(job.clinical_columns):
        folder.ensure("prepare", key, build, reads, again=True)
        cohort = made[0]
    show_account(cohort.account)
    return replace(cohort, shards=replace(cohort.shards, folder=folder.location("cohort")))


def read_with_features(job: BaseJob, features: Mapping[str, pd.DataFrame]) -> RawCohort:
    """Read the job's tables, and join them with its histology views' features."""
    raw = read_cohort({**job.views, **features}, job.clinical)
    for name, view in job.histology.items():
        if view.spots:  # Other jobs need no slide library.
            from dlvpm_dist.slides.sections import with_sections
            from dlvpm_dist.slides.spots import list_sections

            raw = with_sections(raw, name, list_sections(view.source))
    return raw


def read_views(job: BaseJob, embedded: Mapping[str, Embedded]) -> RawCohort:
    raw = read_with_features(job, {view: one.means for view, one in embedded.items()})
    for view, one in embedded.items():
        raw.notes[view] = one.notes + raw.notes[view]
    if is_small(raw, job):
        raw = replace(raw, views={name: m.in_memory() for name, m in raw.views.items()})
    return raw


def divide_cohort(raw: RawCohort, job: BaseJob, runner: Runner = run_in_turn) -> Partition:
    test_ids = []
    if job.split.test_ids:
        test_ids = read_ids(job.split.test_ids, raw.samples)
    return divide(raw, job.cohort, job.split, job.seed, test_ids, runner)


def is_small(raw: RawCohort, settings: Settings) -> bool:
    """Say whether the raw views are simply held in this process."""
    patients = len({sample for matrix in raw.views.values() for sample in matrix.samples})
    row_bytes = sum(
        len(m.features) * (4 if m.stored_share is None else 8 * SPARSE_OVERHEAD * m.stored_share)
        for m in raw.views.values()
    )
    return patients * row_bytes <= MOST_BYTES_HELD and not settings.cohort.streaming


def prepare_partition(
    raw: RawCohort,
    partition: Partition,
    settings: Settings,
    folder: str | None = None,
    runner: Runner = run_in_turn,
) -> Cohort:
    """Preprocess the cohort: in this process if it is small, or there is no folder for shards."""
    if not folder or is_small(raw, settings):
        folder, runner = None, run_in_turn
    views = {name: _with_listed_features(view) for name, view in settings.views.items()}
    settings = settings.model_copy(update={"views": views})
    return prepare_cohort(raw, partition, settings, partial(_selected, settings), folder, runner)


def _with_listed_features(view: ViewSettings) -> ViewSettings:
    if not (isinstance(view, View) and view.only_features_in):
        return view
    listed = *view.only_features, *listed_ids(view.only_features_in)
    return view.model_copy(update={"only_features": listed})


def _selected(
    settings: Settings, sample: Rows, guides: GuideColumns | None
) -> dict[str, np.ndarray]:
    if not any(view.sparsity for view in settings.views.values()):
        return {}
    from dlvpm_dist.training.starts import select_features

    return select_features(settings, sample, guides)
