"""How well each method's scores predict the job's targets, in the test samples."""

import numpy as np
import pandas as pd

from dlvpm_dist.analysis.finished_run import FinishedRun
from dlvpm_dist.analysis.outcomes import accuracy_table, known_outcome
from dlvpm_dist.analysis.scores import consensus_scores
from dlvpm_dist.data.outcomes import Outcome
from dlvpm_dist.errors import UserError
from dlvpm_dist.inference.outcome_model import OutcomeModel
from dlvpm_dist.inference.outcome_predictor import OutcomePredictor, fold_groups, tuning_folds
from dlvpm_dist.maths.glm import cross_validated_ridge

_MOST_SAMPLES = 10_000


def target_accuracies(run: FinishedRun, methods: list[str]) -> pd.DataFrame:
    """Give a column for each target, from a ridge model on each method's mean scores."""
    table, groups = pd.DataFrame(index=methods), fold_groups(run.job, run.cohort)
    means = {
        method: [
            consensus_scores(run.scores(split, most=_MOST_SAMPLES, method=method))
            for split in ("train", "test")
        ]
        for method in methods
    }
    for name, model in OutcomePredictor.load(run.location("model")).models.items():
        for method, (train, test) in means.items():
            try:
                fitted, outcome = (
                    known_outcome(name, model, run.clinical, t.index)[0] for t in (train, test)
                )
            except UserError:  # Too few test samples have it, as the outcomes stage has said.
                continue
            scaled = (pd.concat([train, test]) - train.mean()) / train.var().sum() ** 0.5
            row = _accuracy(model, scaled, fitted, outcome, groups)
            table.loc[method, f"predicts {name} ({row['measure']})"] = row["value"]
    return table


def _accuracy(
    model: OutcomeModel, scores: pd.DataFrame, training: Outcome, test: Outcome, groups: pd.Series
) -> pd.Series:
    x, new = (scores.loc[own.values.index].to_numpy() for own in (training, test))
    folds = tuning_folds(groups[training.values.index], np.zeros(len(x), bool))
    weights, _ = cross_validated_ridge(lambda _: x, model.likelihood(training), folds)
    return accuracy_table(model, test, {"": weights[0] + new @ weights[1:] - model.base}).iloc[0]
