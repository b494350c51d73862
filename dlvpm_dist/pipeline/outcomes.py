"""The outcomes stage: each sample's predicted targets, and how well they come true."""

import pandas as pd

from dlvpm_dist.analysis.finished_run import FinishedRun
from dlvpm_dist.analysis.outcomes import validation_tables
from dlvpm_dist.console.messages import say
from dlvpm_dist.data.score_table import write_parquet
from dlvpm_dist.inference.outcome_predictor import Evidence, OutcomePredictor
from dlvpm_dist.report.table_files import write_table
from dlvpm_dist.runs.folder import Draft


def predict_outcomes(run: FinishedRun) -> None:
    """Predict a run's own samples. Only the test samples say how well."""

    def build(draft: Draft) -> None:
        predictor, cohort = OutcomePredictor.load(run.location("model")), run.cohort
        evidence = predictor.evidence_in(cohort, cohort.layout.everyone)
        split = run.split_of
        judged = split.index[split == "test"].difference(list(cohort.families.copies))
        write_outcomes(draft, predictor, evidence, cohort.clinical, split, judged)

    if run.job.targets:
        run.folder.ensure("outcomes", None, build, ["model"])


def write_outcomes(
    draft: Draft,
    predictor: OutcomePredictor,
    evidence: Evidence,
    clinical: pd.DataFrame | None,
    split: pd.Series | str,
    judged: pd.Index,
) -> None:
    table = predictor.predictions(evidence).sort_index()
    table.insert(0, "split", split)
    write_parquet(draft.location("predictions.parquet"), table.reset_index())
    if clinical is None:
        return
    held_out = {
        name: {view: own[own.index.isin(judged)] for view, own in by_view.items()}
        for name, by_view in evidence.items()
    }
    tables, notes = validation_tables(predictor.models, held_out, clinical)
    for name, table in tables.items():
        write_table(draft.location("outcomes"), name, table)
    for note in notes:
        say(note)
