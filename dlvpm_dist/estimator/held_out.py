"""A fitted estimator and some held-out samples, in the form that analyses read."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, cast

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from dlvpm_dist.analysis.finished_run import FinishedRun
from dlvpm_dist.config.job import BaseJob, FitSettings
from dlvpm_dist.config.loading import validated
from dlvpm_dist.data.blocks import dense
from dlvpm_dist.data.cohort import Cohort
from dlvpm_dist.data.confound_coding import has_confounds
from dlvpm_dist.data.rows import Rows
from dlvpm_dist.data.score_table import score_table
from dlvpm_dist.data.sparse_view import SparseView
from dlvpm_dist.errors import UserError, some
from dlvpm_dist.estimator import inputs
from dlvpm_dist.estimator.dlvpm import DLVPM
from dlvpm_dist.inference.bundle import Bundle
from dlvpm_dist.inference.prediction import training_cohort
from dlvpm_dist.inference.scoring import ScoredView
from dlvpm_dist.runs.folder import RunFolder


@dataclass(kw_only=True)
class RunInMemory(FinishedRun):
    """Without its training cohort, a model can be analysed only as an applied one is."""

    model: Bundle
    table: pd.DataFrame
    given_clinical: pd.DataFrame | None

    @cached_property
    def clinical(self) -> pd.DataFrame | None:
        return self.given_clinical

    @cached_property
    def score_table(self) -> pd.DataFrame:
        return self.table

    @property
    def comparators(self) -> list[str]:
        return []

    def bundle(self) -> Bundle:
        return self.model

    def has(self, name: str) -> bool:
        return False

    def read_json(self, name: str) -> Any:
        return {"confounds": self.model.confounds.columns}


def run_in_memory(model: DLVPM, views: Any, clinical: pd.DataFrame | None) -> RunInMemory:
    """Give what analyses read, with the samples that the model was not fitted on as the test.

    The confounds are taken from `clinical`, if it has them.
    """
    named, bundle = inputs.named_views(views, model.views_), model.bundle_
    clinical = getattr(views, "obs", None) if clinical is None else clinical
    clinical = inputs.sample_table(clinical, views, named, name="clinical")
    clinical = clinical if clinical is not None and clinical.size else None
    needed = set(bundle.confounds.columns)
    confounds = clinical if needed and clinical is not None and needed <= set(clinical) else None
    scored, clinical = model._read(named, confounds, {}, clinical)
    frames = {view: one.scores for view, one in scored.items()}
    run = partial(RunInMemory, cast(RunFolder, None), model=bundle)
    if (training := training_cohort(model._training)) is None:
        return run(None, table=score_table(frames, "test"), given_clinical=clinical)

    cohort = _with_test_rows(training, scored, clinical)
    sample, names = cohort.sample, pd.Index(cohort.patients)
    for number, view in enumerate(cohort.views):
        rows = sample[np.flatnonzero(sample.present[:, number])]
        scores = bundle.scores(view, _as_taken(bundle, number, rows), rows.confounds)
        held_out = frames.get(view, next(iter(frames.values()))[:0])
        fitted = pd.DataFrame(scores, names[rows.index], held_out.columns)
        frames[view] = pd.concat([fitted, held_out[held_out.index.isin(names[len(sample) :])]])
    split = pd.Series(np.where(np.arange(len(names)) < len(sample), "train", "test"), names)
    job = BaseJob.model_construct(**vars(validated(FitSettings, bundle.settings)))
    table = score_table(frames, split)
    return run(job, prepared=cohort, table=table, given_clinical=cohort.clinical)


def _test_samples(
    training: Cohort, scored: Mapping[str, ScoredView], clinical: pd.DataFrame | None
) -> pd.Index:
    """List the samples that are new to the model. As in a run, a blank confound sets one aside."""
    given = pd.Index(sorted({name for one in scored.values() for name in one.scores.index}))
    layout, confounds = training.layout, training.confounds.columns
    seen = training.patients[: layout.n_training] + training.patients[layout.n_adjusted :]
    new = given.difference(seen)
    if clinical is not None and confounds:
        new = new[has_confounds(clinical.reindex(new, columns=confounds))]
    if new.empty:
        blank = f", and have a value of {some(confounds)}" if confounds else ""
        raise UserError(
            f"The model was fitted on all these samples. Give some that were held out{blank}."
        )
    return new


def _as_taken(bundle: Bundle, view: int, rows: Rows) -> Any:
    values = rows.views[view]
    return values if view in bundle.network.default_encoders else dense(values)


def _with_test_rows(
    training: Cohort, scored: Mapping[str, ScoredView], clinical: pd.DataFrame | None
) -> Cohort:
    """Join the cohort's bounded sample of training rows and the samples that are new to it."""
    tables = [table for table in (clinical, training.clinical) if table is not None]
    clinical = tables[0].combine_first(tables[-1]) if tables else None
    layout, sample = training.layout, training.sample
    new = _test_samples(training, scored, clinical)
    names = pd.Index([*(training.patients[i] for i in sample.index), *new])
    builders, n_fitted = training.shards.builders(len(names)), len(sample)
    present = np.pad(sample.present, [(0, len(new)), (0, 0)])
    confounds = np.pad(sample.confounds, [(0, len(new)), (0, 0)])
    for number, (view, builder) in enumerate(zip(training.views, builders, strict=True)):
        builder.put(np.arange(n_fitted), sample.views[number])
        rows = names.get_indexer(scored[view].scores.index) if view in scored else np.empty(0, int)
        present[rows[rows >= n_fitted], number] = True
        for values in scored[view].features() if view in scored else ():
            own, rows = rows[: len(values)], rows[len(values) :]
            part: Any = values[np.flatnonzero(own >= n_fitted)]
            if builder.background is None:
                part = dense(part)
            elif not isinstance(part, SparseView):
                part = SparseView(csr_array(part - builder.background), builder.background)
            builder.put(own[own >= n_fitted], part)
    held = Rows(
        np.arange(len(names)), [builder.build() for builder in builders], present, confounds
    )
    n_inner = len(sample.before(layout.n_inner))
    layout = replace(
        layout,
        n_inner=n_inner,
        n_training=n_fitted,
        n_adjusted=len(names),
        n_patients=len(names),
        complete=bool(present.all()),
        streaming=False,
        bounds=tuple(sorted({0, n_inner, n_fitted, len(names)})),
    )
    return replace(
        training,
        patients=list(names),
        shards=replace(training.shards, layout=layout, held=held),
        sample=held[:n_fitted],
        clinical=None if clinical is None else clinical.reindex(names),
    )
