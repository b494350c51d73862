"""What a backbone's features are worth: the bits of their closed form in validation samples."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from dlvpm_dist.baselines.problem import projection_scorer, stacked_scores
from dlvpm_dist.config.job import BaseJob
from dlvpm_dist.data.cohort import Cohort
from dlvpm_dist.data.leftover_confounds import without_leftovers
from dlvpm_dist.data.splits import Partition
from dlvpm_dist.maths.agreement import Agreement
from dlvpm_dist.maths.path_ridge import LinearStart
from dlvpm_dist.pipeline.histology.split import read_with_random_features
from dlvpm_dist.pipeline.prepare import prepare_partition
from dlvpm_dist.readers.ids.identifiers import respell
from dlvpm_dist.training.starts import ClosedForm


@dataclass(frozen=True)
class Validation:
    cohort: Cohort
    """Of the training samples that have these features."""
    starts: list[LinearStart]
    """Solved on the inner samples."""
    bits: float
    """NaN if there are too few samples for validation."""


def validate_features(
    job: BaseJob, view: str, features: pd.DataFrame, partition: Partition
) -> Validation:
    """Judge the features of some training samples on their edges to the job's tables."""
    ids = list(features.index)
    raw = read_with_random_features(job, dict.fromkeys(job.histology, ids), {view: features})
    training = respell(ids, raw.views[view].samples)
    cohort = prepare_partition(raw, Partition(training, [], families=partition.families), job)
    layout, inner = cohort.layout, cohort.sample.before(cohort.layout.n_inner)
    starts = ClosedForm.of(job).solved_exactly(inner)
    if not layout.validation:
        return Validation(cohort, starts, np.nan)
    scorer = projection_scorer([inner], [s.weights for s in starts], cohort.shards.confound_mask)
    scores = stacked_scores(scorer, cohort.shards.load(layout.validation))
    scores = without_leftovers(scores, cohort.batches(layout.validation))
    pairs = [{view, other} for other in job.tables_linked_to(view)]
    edges = [edge for edge in job.paths if set(edge[:2]) in pairs]
    return Validation(cohort, starts, Agreement.of(scores, cohort.views, edges).bits)
