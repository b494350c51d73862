"""What analyses, comparators and the report read: a trained run, or a cohort it was applied to."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from dlvpm_dist import storage
from dlvpm_dist.analysis.scores import Scores, only_dlvs
from dlvpm_dist.config.comparators import METHODS, OURS
from dlvpm_dist.config.job import BaseJob
from dlvpm_dist.data.blocks import dense
from dlvpm_dist.data.clinical import clinical_column, numbers
from dlvpm_dist.data.cohort import Cohort
from dlvpm_dist.data.confound_coding import NumericCoding, has_confounds
from dlvpm_dist.data.leftover_confounds import without_leftovers
from dlvpm_dist.data.score_table import read_parquet
from dlvpm_dist.data.stored_cohort import load_cohort
from dlvpm_dist.errors import UserError, suggestion
from dlvpm_dist.readers.ids.headings import PATIENT, find_column
from dlvpm_dist.runs.folder import RunFolder

if TYPE_CHECKING:
    from dlvpm_dist.inference.bundle import Bundle

LINEAR_START = "linear_start.safetensors"
DLV_COUNT = "n_dlvs.json"
OUT_OF_FOLD = "cross_validation/scores.parquet"


@dataclass
class FinishedRun:
    """It needs only the run's folder, not the files that the run was made from."""

    folder: RunFolder
    tuned_job: BaseJob | None
    """With the settings that its sweep chose. An applied cohort has none."""
    encoders: Mapping[str, Any] | None = None
    """The user's own, as `Bundle.load` takes them."""
    prepared: Cohort | None = None
    """The cohort, if it is at hand already."""
    _results: dict[Callable[..., Any], Any] = field(default_factory=dict)

    def __getstate__(self) -> dict[str, Any]:
        """Pickle it for a worker, which reads the cohort for itself."""
        own = {each.name: getattr(self, each.name) for each in fields(self)}
        return own | {"prepared": None, "_results": {}}

    def cached[T](self, function: Callable[[FinishedRun], T]) -> T:
        """Call a function of the run only once."""
        if function not in self._results:
            self._results[function] = function(self)
        return self._results[function]

    @property
    def applied(self) -> bool:
        return self.tuned_job is None

    @property
    def job(self) -> BaseJob:
        if self.tuned_job is None:
            raise UserError("This needs the folder of a training run, not of an applied cohort.")
        return self.tuned_job

    @cached_property
    def cohort(self) -> Cohort:
        return self.prepared or load_cohort(self.location("cohort"))

    @cached_property
    def metrics(self) -> dict[str, Any]:
        return self.read_json("metrics.json")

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
    def split_of(self) -> pd.Series:
        return self.score_table.groupby("sample")["split"].first()

    @property
    def seed(self) -> int:
        return 0 if self.applied else self.job.seed

    @property
    def edges(self) -> list[tuple[str, str]]:
        return [(edge.a, edge.b) for edge in self.job.paths]

    @property
    def omics_views(self) -> list[str]:
        return [view for view in self.views() if view not in self.job.histology]

    @property
    def unguided_splits(self) -> list[str]:
        """List the splits whose scores owe nothing to their own clinical columns."""
        return ["test"] if self.job.is_guided else ["train", "test"]

    @property
    def dlv_names(self) -> list[str]:
        return list(only_dlvs(self.score_table))

    def bundle(self) -> Bundle:
        from dlvpm_dist.inference.bundle import Bundle

        return Bundle.load(self.location("model"), self.encoders)

    def has(self, name: str) -> bool:
        return bool(self.folder.files(name))

    def location(self, name: str) -> str:
        return self.folder.location(name)

    def read_json(self, name: str) -> Any:
        return storage.read_json(self.location(name))

    @property
    def comparators(self) -> list[str]:
        return [method for method in METHODS if f"compare.{method}" in self.folder.stages]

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
            declared = self.read_json("apply.json").get("confounds", [])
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

    def out_of_fold(self, most: int | None = None) -> Scores:
        """Average each sample's cross-validated scores over the repeats."""
        if not self.has(OUT_OF_FOLD):
            raise UserError("The job's cross-validation has not finished. Run the job again.")
        table = read_parquet(self.location(OUT_OF_FOLD)).drop(columns=["split", "repeat", "fold"])
        means = table.groupby(["view", "sample"], sort=False).mean().reset_index()
        return self._by_view(self._usable(means), most)

    def scores(self, *splits: str, most: int | None = None, method: str = OURS) -> Scores:
        """Give the scores of the `train` or `test` samples, or of a seeded draw of them."""
        table = self._table_of(method)
        return self._by_view(self._usable(table[table["split"].isin(splits)]), most)

    def _usable(self, table: pd.DataFrame) -> pd.DataFrame:
        """Leave out the copies of a sample, and in an applied cohort any with a blank confound."""
        if not self.applied:
            return table[~table["sample"].isin(self.cohort.families.copies)]
        if (confounds := self.confounds()) is None:
            return table
        return table[has_confounds(confounds.reindex(table["sample"]))]

    @cached_property
    def patient_of(self) -> pd.Series | None:
        """Whose each sample is, where the clinical table gives some patient several."""
        columns = [] if self.clinical is None else list(self.clinical.columns)
        if (index := find_column(columns, PATIENT)) is None:
            return None
        patients = self.columns([columns[index]]).iloc[:, 0].dropna()
        return patients if patients.duplicated().any() else None

    def stacked(self, rows: range, method: str = OURS) -> np.ndarray:
        """Give the scores [views, rows, dlvs] of the cohort's rows, with NaN for absent views."""
        table, samples = self._table_of(method), self.cohort.patients[rows.start : rows.stop]
        scores = self._by_view(table[table["sample"].isin(samples)], None)
        nobody = next(iter(scores.values()))[:0]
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
        indices, blocks = [], []
        for rows in cohort.shards.read(shards.tolist()):
            kept = wanted[rows.index] & rows.present[:, number]
            indices.append(rows.index[kept])
            blocks.append(dense(rows.views[number][kept]))
        names = cohort.preprocessors[view].features
        return pd.DataFrame(np.vstack(blocks), everyone[np.concatenate(indices)], names)

    def _table_of(self, method: str) -> pd.DataFrame:
        location = f"comparison/{method}/scores.parquet"
        return self.score_table if method == OURS else read_parquet(self.location(location))

    def _by_view(self, table: pd.DataFrame, most: int | None) -> Scores:
        if most and len(patients := table["sample"].unique()) > most:
            chosen = np.random.default_rng(self.seed).choice(np.sort(patients), most, False)
            table = table[table["sample"].isin(chosen)]
        dlvs = only_dlvs(table.set_index("sample")).astype(float)
        return dict(iter(dlvs.groupby(table["view"].to_numpy(), sort=False)))


def patients_of(scores: Scores) -> pd.Index:
    return pd.Index([], object).append([table.index for table in scores.values()]).unique()
