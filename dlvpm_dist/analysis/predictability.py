"""How well each feature of a view is predicted from the other views, in held-out samples."""

import pandas as pd

from dlvpm_dist.analysis.base import Analysis, Tables
from dlvpm_dist.analysis.finished_run import FinishedRun
from dlvpm_dist.config.section import Names
from dlvpm_dist.errors import UserError
from dlvpm_dist.inference.predictor import Predictor
from dlvpm_dist.report import charts
from dlvpm_dist.report.parts import Figure, Section
from dlvpm_dist.report.wording import listing

_FEWEST_TESTED, _MOST_SHOWN = 10, 12


class Predictability(Analysis):
    subject = ("view",)

    views: Names = ()
    """The views to predict. Default: all but histology."""

    def check(self, run: FinishedRun) -> None:
        if (count := len(run.cohort.layout.test)) < _FEWEST_TESTED:
            raise UserError(f"{count} test samples are too few. Raise split.test.")

    def basis(self, run: FinishedRun) -> str:
        return "Based on held-out test samples. Confounds are not removed from the features."

    def tables(self, run: FinishedRun) -> Tables:
        predictor = Predictor.fit(run.cohort, views := self.views or run.omics_views)
        tables = {view: predictor.target(view).accuracy for view in views}
        return {"predictability": pd.concat(tables, names=["view"]).reset_index()}

    @staticmethod
    def section(tables: Tables) -> Section:
        by_view = tables["predictability"].groupby("view", sort=False)
        means = [f"{r:.2f} for {view}" for view, r in by_view["r"].mean().items()]
        best = {view: rows.nlargest(_MOST_SHOWN, "r") for view, rows in by_view}
        return Section(
            "Predicting a missing view",
            f"From the other views, features are predicted with a mean r of {listing(means, 9)}.",
            "This is the accuracy of `dlvpm predict`. The best few of many features look better "
            "than they are when the test samples are few.",
            [
                Figure(
                    f"{view}: the best predicted", charts.bars(t["feature"], t["r"], "Held-out r")
                )
                for view, t in best.items()
            ],
        )
