"""What analyses, comparators and the report read: a trained run, or a cohort it was applied to."""

import posixpath
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from dlvpm_dist import storage
from dlvpm_dist.analysis.scores import Scores
from dlvpm_dist.config.analyses import METHODS, Inference
from dlvpm_dist.config.job import Job
from dlvpm_dist.config.loading import load_job
from dlvpm_dist.data.blocks import dense
from dlvpm_dist.data.clinical import clinical_column, numbers
from dlvpm_dist.data.cohort import Cohort
from dlvpm_dist.data.confound_coding import NumericCoding
from dlvpm_dist.data.leftover_confounds import without_leftovers
from dlvpm_dist.data.score_table import read_parquet
from dlvpm_dist.data.stored_cohort import load_cohort
from dlvpm_dist.errors import UserError, suggestion
from dlvpm_dist.workflows.compute import Compute
from dlvpm_dist.workflows.run_folder import RunFolder
from dlvpm_dist.workflows.session import Session

OURS = "dlvpm"
LINEAR_START = "linear_start.safetensors"
OUT_OF_FOLD = "cross_validation/scores.parquet"


class FinishedRun:
    """Needs only the run's folder, not the files that the run was made from."""

    def __init__(self, folder: RunFolder, encoders: Mapping[str, Any] | None = None) -> None:
        """`encoders` gives the user's own again, as `Bundle.load` takes them."""
        self.folder, self.location, self.encoders = folder, folder.location, encoders
        self.name = posixpath.basename(storage.locate(folder.folder)[1])
        self.applied = self.has("apply.json")
        self.compute = Compute(0, "cpu")

    @classmethod
    def open(cls, folder: str, encoders: Mapping[str, Any] | None = None) -> "FinishedRun":
        run = cls(RunFolder(folder), encoders)
        if not run.applied and run.folder.key_of("train") is None:
            raise UserError(
                f"{folder} holds no trained run. Give the --out folder of `dlvpm run`, "
                "`dlvpm train` or `dlvpm apply`."
            )
        return run

    @classmethod
    def of(cls, session: Session) -> "FinishedRun":
        """Before training, only its job and its cohort can be read."""
        job = session.job
        run = cls(session.run, job.own_encoders)
        run.job, run.cohort, run.compute = job, session.cohort, session.compute
        return run

    @cached_property
    def job(self) -> Job:
        return load_job(self.location("job.yaml"))

    @cached_property
    def cohort(self) -> Cohort:
        return load_cohort(self.location("cohort"))

    @cached_property
    def metrics(self) -> dict[str, Any]:
        return storage.read_json(self.location("metrics.json"))

    @cached_property
    def clinical(self) -> pd.DataFrame | None:
        if not self.applied:
            return self.cohort.clinical
        if not self.has("clinical.parquet"):
            return None
        return read_parquet(self.location("clinical.parquet")).set_index("sample")

    @cached_property
    def score_table(self) -> pd.DataFrame:
        return read_parquet(self.location("scores.parquet"))

    @property
    def seed(self) -> int:
        return 0 if self.applied else self.job.seed

    @property
    def edges(self) -> list[tuple[str, str]]:
        return [(edge.a, edge.b) for edge in self.job.paths]

    @property
    def omics_views(self) -> list[str]:
        return [view for view in self.views() if view not in self.job.histology]

    def has(self, name: str) -> bool:
        return storage.exists(self.location(name))

    def views(self, named: Iterable[str] = ()) -> list[str]:
        """The named views, once checked, or else all."""
        known = list(self.score_table["view"].unique() if self.applied else self.job.views)
        for view in (named := list(dict.fromkeys(named))):
            if view not in known:
                raise UserError(f"There is no view '{view}'. {suggestion(view, known)}")
        return named or known

    def columns(self, names: Iterable[str]) -> pd.DataFrame:
        """Clinical columns, as text."""
        everyone = [] if self.clinical is None else self.clinical.index
        return pd.DataFrame({n: clinical_column(self.clinical, n, everyone) for n in names})

    def confounds(self, names: Sequence[str] | None = None) -> pd.DataFrame | None:
        """By default the model's. Every level is kept, even one that training never saw."""
        if names is None and self.applied:
            declared = storage.read_json(self.location("apply.json")).get("confounds", [])
            names = [n for n in declared if self.clinical is not None and n in self.clinical]
        if names is not None:
            return self.columns(names) if names else None
        columns = {}
        for term in self.cohort.confounds.terms:
            column = self.columns([term.column])[term.column]
            is_numeric = isinstance(term, NumericCoding)
            columns[term.column] = (
                numbers(column) if is_numeric else column.fillna("").astype("category")
            )
        return pd.DataFrame(columns) if columns else None

    def methods(self, settings: Inference) -> list[str]:
        """Ours, and the comparators that have scores for the same samples."""
        fitted = [method for method in METHODS if self.folder.key_of(f"compare.{method}")]
        return [OURS, *(fitted if settings.patients == "test" else [])]

    def held_out(self, settings: Inference, method: str = OURS) -> Scores:
        """Scores of samples that the model that scored them was not fitted on."""
        if settings.patients == "test" or self.applied:
            scores = self.scores("test", settings.max_patients, method)
            if not scores:
                raise UserError(
                    "No sample is held out. Set split.test, or add `cross_validation: {}` to the "
                    "job and set `patients: out_of_fold`."
                )
            return scores
        if not self.has(OUT_OF_FOLD):
            raise UserError("out_of_fold needs a run whose job has `cross_validation: {}`.")
        table = read_parquet(self.location(OUT_OF_FOLD)).drop(columns=["split", "repeat", "fold"])
        means = table.groupby(["view", "sample"], sort=False).mean().reset_index()
        return self._by_view(means, settings.max_patients)

    def for_prediction(self, settings: Inference, method: str) -> tuple[Scores, pd.Index | None]:
        """Scores, and the samples among them to fit a predictor on; None to cross-validate it."""
        held_out = self.held_out(settings, method)
        if settings.patients != "test" or self.applied:
            return held_out, None
        training = self.scores("train", settings.max_patients, method)
        scores = {view: pd.concat([t, held_out.get(view)]) for view, t in training.items()}
        return scores, patients_of(training)

    def scores(self, split: str, most: int | None = None, method: str = OURS) -> Scores:
        """Of the `train` or `test` samples, or of a seeded draw of them."""
        location = self.location("comparison", method, "scores.parquet")
        table = self.score_table if method == OURS else read_parquet(location)
        return self._by_view(table[table["split"] == split], most)

    def stacked(self, rows: range, method: str = OURS) -> np.ndarray:
        """[views, rows, dlvs] for training or test rows, with NaN where a view is absent."""
        scores = self.scores("train" if rows.start == 0 else "test", None, method)
        samples, nobody = (
            self.cohort.patients[rows.start : rows.stop],
            next(iter(scores.values()))[:0],
        )
        return np.stack([scores.get(view, nobody).reindex(samples) for view in self.views()])

    def for_headlines(self, test_scores: np.ndarray) -> np.ndarray:
        """The test rows' scores, less any confound that the model could not remove."""
        return without_leftovers(test_scores, self._test_batches)

    @cached_property
    def _test_batches(self) -> np.ndarray:
        return self.cohort.batches(self.cohort.layout.test)

    def features(self, view: str, patients: pd.Index) -> pd.DataFrame:
        """Preprocessed, for those of the samples that have the view."""
        cohort, number = self.cohort, self.cohort.views.index(view)
        everyone = pd.Index(cohort.patients)
        wanted = everyone.isin(patients)
        shards = np.unique(np.searchsorted(cohort.layout.bounds, wanted.nonzero()[0], "right") - 1)
        places, blocks = [], []
        for rows in cohort.shards.read(shards.tolist()):
            kept = wanted[rows.index] & rows.present[:, number]
            places.append(rows.index[kept])
            blocks.append(dense(rows.views[number][kept]))
        names = cohort.preprocessors[view].features
        return pd.DataFrame(np.vstack(blocks), everyone[np.concatenate(places)], names)

    def _by_view(self, table: pd.DataFrame, most: int | None) -> Scores:
        if most and len(patients := table["sample"].unique()) > most:
            chosen = np.random.default_rng(self.seed).choice(np.sort(patients), most, False)
            table = table[table["sample"].isin(chosen)]
        dlvs = table.set_index("sample").filter(regex=r"^dlv\d+$").astype(float)
        return dict(iter(dlvs.groupby(table["view"].to_numpy(), sort=False)))


def patients_of(scores: Scores) -> pd.Index:
    return pd.Index([], object).append([table.index for table in scores.values()]).unique()
