"""Fitting a comparator by its name."""

import time

from dlvpm_dist.baselines import classical
from dlvpm_dist.baselines.deep import DeepFit
from dlvpm_dist.baselines.objectives.autoencoder import Autoencoder
from dlvpm_dist.baselines.objectives.contrastive import Contrastive
from dlvpm_dist.baselines.objectives.dgcca import Dgcca
from dlvpm_dist.baselines.objectives.vicreg import Vicreg
from dlvpm_dist.baselines.problem import Fitted
from dlvpm_dist.config.job import Settings
from dlvpm_dist.data.cohort import Cohort, Shards
from dlvpm_dist.training.worker import Trainer

DEEP_COMPARATORS = {
    "autoencoder": Autoencoder,
    "dgcca": Dgcca,
    "contrastive": Contrastive,
    "vicreg": Vicreg,
}


def fit_method(
    name: str, cohort: Cohort, shards: Shards, job: Settings, epochs: int | None, train: Trainer
) -> tuple[Fitted, float]:
    """Fit a method, and give the seconds that it took. `shards` are those to send to workers."""
    started, layout = time.perf_counter(), cohort.layout
    if name not in DEEP_COMPARATORS:
        return classical.FITTERS[name](cohort, job, train), time.perf_counter() - started
    batches = cohort.batches(layout.validation)
    fit = DeepFit(DEEP_COMPARATORS[name], job, shards, batches, epochs)
    return train(fit, lambda record: None)
