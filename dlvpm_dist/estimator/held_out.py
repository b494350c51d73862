"""A fitted estimator and some held-out samples, in the form that analyses read."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from dlvpm_dist.analysis.finished_run import FinishedRun
from dlvpm_dist.config.job import BaseJob, FitSettings
from dlvpm_dist.config.loading import validated
from dlvpm_dist.data.blocks import dense
from dlvpm_dist.data.cohort import Cohort
from dlvpm_dist.data.rows import Rows
from dlvpm_dist.data.score_table import score_table
from dlvpm_dist.data.sparse_view import SparseView
from dlvpm_dist.errors import UserError
from dlvpm_dist.inference.bundle import Bundle
from dlvpm_dist.inference.scoring import ScoredView


@dataclass(kw_only=True)
class RunInMemory(FinishedRun):
    """Without its training cohort, a model can be analysed only as an applied one is."""

    model: Bundle
    table: pd.DataFrame
    given_clinical: pd.DataFrame | None

    @classmethod
    def of(
        cls,
        bundle: Bundle,
        training: Cohort | None,
        scored: Mapping[str, ScoredView],
        clinical: pd.DataFrame | None,
    ) -> RunInMemory:
        """Take as test samples those of `scored` that the model was not fitted on."""
        frames = {view: one.scores for view, one in scored.items()}
        nowhere: Any = None
        if training is None:
            return cls(
                nowhere,
                None,
                model=bundle,
                table=score_table(frames, "test"),
                given_clinical=clinical,
            )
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
        return cls(
            nowhere, job, prepared=cohort, model=bundle, table=table, given_clinical=cohort.clinical
        )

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


def _as_taken(bundle: Bundle, view: int, rows: Rows) -> Any:
    values = rows.views[view]
    return values if view in bundle.network.default_encoders else dense(values)


def _with_test_rows(
    training: Cohort, scored: Mapping[str, ScoredView], clinical: pd.DataFrame | None
) -> Cohort:
    """Join the cohort's bounded sample of training rows and the samples that are new to it."""
    layout, sample = training.layout, training.sample
    given = pd.Index(sorted({name for one in scored.values() for name in one.scores.index}))
    if (new := given.difference(training.patients[: layout.n_training])).empty:
        raise UserError("The model was fitted on all these samples. Give some that were held out.")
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
    tables = [table.reindex(names) for table in (clinical, training.clinical) if table is not None]
    return replace(
        training,
        patients=list(names),
        shards=replace(training.shards, layout=layout, held=held),
        sample=held[:n_fitted],
        clinical=tables[0].combine_first(tables[-1]) if tables else None,
    )
