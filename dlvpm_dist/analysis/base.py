"""What an analysis is. Its class gives its job key, its command and its Python function."""

from typing import Annotated, ClassVar, Literal

import pandas as pd
from pydantic import Field

from dlvpm_dist.analysis.finished_run import OUT_OF_FOLD, FinishedRun, patients_of
from dlvpm_dist.analysis.scores import Scores
from dlvpm_dist.analysis.verdicts import holding_edges
from dlvpm_dist.config import section
from dlvpm_dist.config.comparators import OURS
from dlvpm_dist.config.section import Names
from dlvpm_dist.errors import UserError
from dlvpm_dist.report.parts import Section
from dlvpm_dist.report.wording import dlv_listing, listing

Tables = dict[str, pd.DataFrame]
_FEWEST_HELD_OUT = 10


class Analysis(section.Section):
    """The base of every analysis. Its fields are its job keys and its command's options."""

    on_applied: ClassVar[bool] = False
    """Whether it also works on a folder that `dlvpm apply` wrote."""
    loads_model: ClassVar[bool] = False
    """Whether it needs a user's own encoders again."""
    subject: ClassVar[tuple[str, ...]] = ()
    """The columns that say what a row is about. A command leaves other subjects' rows alone."""

    dlvs: Literal["holding", "all"] | None = None
    """Speak only of the DLVs and edges that hold up, or of all, as the paper does. Default:
    `holding`, but `all` under `preset: paper`."""

    def check(self, run: FinishedRun) -> None:
        """Refuse mistakes. It is called before training, when only the job and cohort exist."""

    def tables(self, run: FinishedRun) -> Tables:
        """Work out the results, with the main table first."""
        raise NotImplementedError

    @staticmethod
    def section(tables: Tables) -> Section:
        """Present the results in the report. It is not called if all the tables are empty."""
        raise NotImplementedError

    def basis(self, run: FinishedRun) -> str:
        """Say which samples and DLVs the results rest on."""
        chosen = self.chosen_dlvs(run)
        others = [dlv for dlv in run.dlv_names if dlv not in chosen]
        return f"Left out, since they do not hold up: {dlv_listing(others)}." if others else ""

    def reads(self) -> list[str]:
        """List the run's files that the results would not hold without."""
        return ["scores.parquet", OUT_OF_FOLD]

    def clinical_columns(self) -> list[str]:
        """List the clinical columns that it uses, which must not be features too."""
        return []

    def takes_all_dlvs(self, run: FinishedRun) -> bool:
        return self.dlvs == "all" or not (self.dlvs or run.applied or run.job.preset != "paper")

    def chosen_dlvs(self, run: FinishedRun) -> dict[str, list[tuple[str, str]]]:
        """List the DLVs to speak of, each with the edges on which it counts."""
        if self.takes_all_dlvs(run) or (holding := run.cached(holding_edges)) is None:
            return {dlv: [] if run.applied else run.edges for dlv in run.dlv_names}
        return holding


class Inference(Analysis):
    """An analysis that tests the DLVs of samples that the model was not fitted on."""

    patients: Literal["test", "out_of_fold"] | None = None
    """The held-out `test` samples, or everyone's `out_of_fold` scores from the job's
    `cross_validation`. Default: the latter where there are such, unless `dlvs` is `all`."""
    confounds: Names | None = None
    """Clinical columns to adjust for. Default: the job's confounds."""
    max_patients: Annotated[int, Field(ge=20)] = 10_000
    """A larger cohort is tested on a seeded sample of this many."""

    def check(self, run: FinishedRun) -> None:
        run.confounds(self.confounds)
        remedy = "`cross_validation: {}` to the job"
        if self.uses_test(run) and (n_test := len(run.cohort.layout.test)) < _FEWEST_HELD_OUT:
            raise UserError(
                f"{n_test} test samples are too few. Raise split.test, or add {remedy}."
            )
        if self.patients == "out_of_fold" and not (run.applied or _is_cross_validated(run)):
            raise UserError(f"For out_of_fold, add {remedy}.")

    def uses_test(self, run: FinishedRun) -> bool:
        """Say whether it goes by a run's test samples, and so can fit on the training ones."""
        if run.applied or self.patients:
            return self.patients == "test" and not run.applied
        # Folds share their noise, so a DLV that does not hold up is safe only in the test samples.
        has_test = len(run.cohort.layout.test) >= _FEWEST_HELD_OUT
        # So are DLVs that other folds' outcomes have guided.
        return not _is_cross_validated(run) or (
            has_test and (run.job.is_guided or self.takes_all_dlvs(run))
        )

    def basis(self, run: FinishedRun) -> str:
        count, confounds = len(patients_of(self.held_out(run))), run.confounds(self.confounds)
        kind = "held-out test samples" if self.uses_test(run) else "samples, out of fold"
        kind = "samples of a new cohort" if run.applied else kind
        sampled = "a draw of " if count == self.max_patients else ""
        adjusted = "no confound" if confounds is None else listing(confounds.columns)
        based = f"Based on {sampled}{count:,} {kind}, adjusted for {adjusted}."
        return f"{based} {super().basis(run)}".strip()

    def held_out(self, run: FinishedRun, method: str = OURS) -> Scores:
        """Give the scores to test. A comparator has no folds, so beside our out-of-fold scores it
        gives all of its own: it saw no outcome or label."""
        if self.uses_test(run) or run.applied:
            return run.scores("test", most=self.max_patients, method=method)
        if method == OURS:
            return run.out_of_fold(self.max_patients)
        return run.scores("train", "test", most=self.max_patients, method=method)

    def for_prediction(self, run: FinishedRun, method: str) -> tuple[Scores, pd.Index | None]:
        """Give scores, and the samples among them to fit a predictor on; None to cross-validate."""
        held_out = self.held_out(run, method)
        if not self.uses_test(run):
            return held_out, None
        training = run.scores("train", most=self.max_patients, method=method)
        scores = {view: pd.concat([t, held_out.get(view)]) for view, t in training.items()}
        return scores, patients_of(training)

    def validation(self, run: FinishedRun) -> str:
        """Say how a predictor is judged."""
        if run.applied:
            return "cross-validated within this cohort, which is no external validation"
        return "held out" if self.uses_test(run) else "cross-validated"


def _is_cross_validated(run: FinishedRun) -> bool:
    return bool(run.job.cross_validation) or run.has(OUT_OF_FOLD)


def stacked(pages: Tables, key: str) -> pd.DataFrame:
    """Join tables into one, with their names in the column `key`."""
    return pd.concat(pages, names=[key, None]).reset_index(key).reset_index(drop=True)
