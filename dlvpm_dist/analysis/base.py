"""What an analysis is. Its class gives its job key, its command and its Python function."""

from typing import Annotated, ClassVar, Literal

import pandas as pd
from pydantic import Field

from dlvpm_dist.analysis.finished_run import OUT_OF_FOLD, FinishedRun, patients_of
from dlvpm_dist.analysis.scores import Scores
from dlvpm_dist.config import section
from dlvpm_dist.config.comparators import OURS
from dlvpm_dist.config.section import Names
from dlvpm_dist.errors import UserError
from dlvpm_dist.report.parts import Section
from dlvpm_dist.report.wording import listing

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

    def check(self, run: FinishedRun) -> None:
        """Refuse mistakes. It is called before training, when only the job and cohort exist."""

    def tables(self, run: FinishedRun) -> Tables:
        """Work out the results, with the main table first."""
        raise NotImplementedError

    @staticmethod
    def section(tables: Tables) -> Section:
        """Present the results in the report."""
        raise NotImplementedError

    def basis(self, run: FinishedRun) -> str:
        """Say which samples the results rest on."""
        return ""

    def reads(self) -> list[str]:
        """List the run's files that the results would not hold without."""
        return ["scores.parquet"]


class Inference(Analysis):
    """An analysis that tests the DLVs of samples that the model was not fitted on."""

    patients: Literal["test", "out_of_fold"] = "test"
    """The held-out test samples, or everyone's scores from the job's `cross_validation`."""
    confounds: Names | None = None
    """Clinical columns to adjust for. Default: the job's confounds."""
    max_patients: Annotated[int, Field(ge=20)] = 10_000
    """A larger cohort is tested on a seeded sample of this many."""

    def check(self, run: FinishedRun) -> None:
        run.confounds(self.confounds)
        if run.applied:
            return
        remedy = "`cross_validation: {}` in the job"
        if self.patients == "out_of_fold" and not (
            run.job.cross_validation or run.has(OUT_OF_FOLD)
        ):
            raise UserError(f"out_of_fold needs {remedy}.")
        if self.patients == "test" and (n_test := len(run.cohort.layout.test)) < _FEWEST_HELD_OUT:
            raise UserError(
                f"{n_test} test samples are too few. Raise split.test, or set "
                f"`patients: out_of_fold`, with {remedy}."
            )

    def basis(self, run: FinishedRun) -> str:
        count, confounds = len(patients_of(self.held_out(run))), run.confounds(self.confounds)
        kind = "held-out test samples" if self.patients == "test" else "samples, out of fold"
        kind = "samples of a new cohort" if run.applied else kind
        sampled = "a draw of " if count == self.max_patients else ""
        adjusted = "no confound" if confounds is None else listing(confounds.columns)
        return f"Based on {sampled}{count:,} {kind}, adjusted for {adjusted}."

    def reads(self) -> list[str]:
        return [*super().reads(), *([OUT_OF_FOLD] if self.patients == "out_of_fold" else [])]

    def methods(self, run: FinishedRun) -> list[str]:
        """List ours, and the comparators that have scores for the same samples."""
        return [OURS, *(run.comparators if self.patients == "test" else [])]

    def held_out(self, run: FinishedRun, method: str = OURS) -> Scores:
        """Give scores of samples that the model that scored them was not fitted on."""
        if self.patients == "test" or run.applied:
            return run.scores("test", self.max_patients, method)
        return run.out_of_fold(self.max_patients)

    def for_prediction(self, run: FinishedRun, method: str) -> tuple[Scores, pd.Index | None]:
        """Give scores, and the samples among them to fit a predictor on; None to cross-validate."""
        held_out = self.held_out(run, method)
        if self.patients != "test" or run.applied:
            return held_out, None
        training = run.scores("train", self.max_patients, method)
        scores = {view: pd.concat([t, held_out.get(view)]) for view, t in training.items()}
        return scores, patients_of(training)
