"""The prepare stage: from the job's files to a cohort in the run's folder."""

from dataclasses import replace
from functools import partial

import numpy as np

from dlvpm_dist import formats, storage
from dlvpm_dist.config.job import Job, Settings
from dlvpm_dist.data.cohort import Cohort
from dlvpm_dist.data.matrix import RawCohort
from dlvpm_dist.data.pieces import Runner, run_in_turn
from dlvpm_dist.data.preparation import MOST_BYTES_HELD, SPARSE_OVERHEAD, prepare_cohort
from dlvpm_dist.data.rows import Rows
from dlvpm_dist.data.splits import Division, divide
from dlvpm_dist.data.stored_cohort import load_cohort, save_cohort
from dlvpm_dist.errors import UserError
from dlvpm_dist.readers import read_cohort, read_ids
from dlvpm_dist.workflows.histology_inputs import (
    SPLIT,
    embedded_views,
    embedding_notes,
    features_folder,
    twins_layers,
)
from dlvpm_dist.workflows.session import Session
from dlvpm_dist.workflows.terminal import show_account


def prepare(session: Session) -> None:
    run, job, key = session.run, session.job, session.prepared_key
    folder = run.location("cohort")
    if len(job.views) == 1:
        raise UserError(
            "A path model needs a second view. The features of this one are in "
            f"{features_folder(run.folder, *job.views)}; `dlvpm embed` stops there."
        )
    # An earlier release's cohort stays for the model that was trained on it, but trains no other.
    is_trained = run.is_done("train", session.model_key) and formats.has_manifest(folder, "cohort")
    if is_trained or (run.is_done("prepare", key) and formats.is_current(folder, "cohort")):
        session.cohort = load_cohort(folder)
    else:
        raw, division = read_and_divide(job)
        stage = run.stage("prepare", key, ["cohort"], [f"embed/{v}" for v in job.histology])
        if is_small(raw, job):
            # Until this has worked, an earlier run in the folder is left alone.
            cohort = prepare_division(raw, division, job)
            with stage:
                session.cohort = save_cohort(cohort, folder)
        else:
            with stage:
                storage.remove(folder)
                cohort = prepare_division(raw, division, job, folder, session.compute.map)
                session.cohort = save_cohort(cohort, folder)
    session.cohort = replace(session.cohort, pretrained=twins_layers(job, session.cohort))
    show_account(session.cohort.account)


def read_and_divide(job: Job) -> tuple[RawCohort, Division]:
    raw = read_cohort(job.views | embedded_views(job), job.clinical)
    for view in job.histology:
        raw.notes[view] = embedding_notes(job, view) + raw.notes[view]
    if any(not view.features for view in job.histology.values()):
        # It was decided before Twins, and must not change now.
        division = Division(**formats.read_manifest(job.run_folder, SPLIT)["division"])
    else:
        division = divide_cohort(raw, job)
    if is_small(raw, job):
        raw = replace(raw, views={name: m.in_memory() for name, m in raw.views.items()})
    return raw, division


def divide_cohort(raw: RawCohort, job: Job) -> Division:
    test_ids = []
    if job.split.test_ids:
        patients = sorted({sample for matrix in raw.views.values() for sample in matrix.samples})
        test_ids = read_ids(job.split.test_ids, patients)
    return divide(raw, job.cohort, job.split, job.seed, test_ids)


def is_small(raw: RawCohort, settings: Settings) -> bool:
    """Whether the raw views are simply held in this process."""
    patients = len({sample for matrix in raw.views.values() for sample in matrix.samples})
    row_bytes = sum(
        len(m.features) * (4 if m.stored_share is None else 8 * SPARSE_OVERHEAD * m.stored_share)
        for m in raw.views.values()
    )
    return patients * row_bytes <= MOST_BYTES_HELD and not settings.cohort.streaming


def prepare_division(
    raw: RawCohort,
    division: Division,
    settings: Settings,
    folder: str | None = None,
    runner: Runner = run_in_turn,
) -> Cohort:
    """Without a folder, the cohort is held in memory whatever its size."""
    return prepare_cohort(raw, division, settings, partial(_selected, settings), folder, runner)


def _selected(settings: Settings, sample: Rows) -> dict[str, np.ndarray]:
    if not any(view.sparsity for view in settings.views.values()):
        return {}
    from dlvpm_dist.training.starts import select_features

    return select_features(settings, sample)
