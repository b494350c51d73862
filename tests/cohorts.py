"""Small cohorts and fits, shared by the tests of the core."""

import numpy as np
import pandas as pd
import torch

from dlvpm_dist.analysis.novelty import judge_dlvs
from dlvpm_dist.config.job import FitSettings
from dlvpm_dist.config.loading import validated
from dlvpm_dist.data.matrix import Matrix, RawCohort
from dlvpm_dist.data.splits import Partition
from dlvpm_dist.inference.bundle import Bundle
from dlvpm_dist.maths.agreement import Agreement
from dlvpm_dist.pipeline.prepare import prepare_partition
from dlvpm_dist.training.fit import fit
from dlvpm_dist.training.plan import plan_fit
from dlvpm_dist.training.worker import Worker

CPU = torch.device("cpu")


def raw_cohort(views, clinical=None):
    """From arrays or DataFrames. A row of NaN is an absent view."""
    matrices = {}
    for name, values in views.items():
        table = pd.DataFrame(values).dropna(how="all").rename(index=patient, columns=str)
        matrices[name] = Matrix.held(list(table.index), list(table.columns), table.to_numpy())
    if clinical is not None:
        clinical = pd.DataFrame(clinical).rename(index=patient)
        clinical = clinical.astype(str).where(clinical.notna())
    return RawCohort(matrices, clinical)


def patient(number):
    return number if isinstance(number, str) else f"p{number:05d}"


def prepared(views, clinical=None, n_test=0, each_view=None, folder=None, **keys):
    """(settings, cohort), with the last `n_test` patients held out."""
    raw = raw_cohort(views, clinical)
    own = {name: {"transform": "standardize", **(each_view or {})} for name in views}
    settings = validated(FitSettings, {"views": own, **keys})
    patients = sorted({sample for matrix in raw.views.values() for sample in matrix.samples})
    partition = Partition(patients[: len(patients) - n_test], patients[len(patients) - n_test :])
    return settings, prepare_partition(raw, partition, settings, folder)


class Fitted:
    def __init__(self, views, clinical=None, n_test=0, modules=None, **keys):
        self.settings, self.cohort = prepared(views, clinical, n_test, **keys)
        self.plan = plan_fit(self.settings, self.cohort, modules)
        self.result = fit(self.plan, Worker(CPU))
        n_training = self.cohort.layout.n_training
        self.training_scores = self.result.scores[:, :n_training]
        self.test_scores = self.result.scores[:, n_training : self.cohort.layout.n_adjusted]
        self.training, self.test = (
            Agreement.of(scores, self.cohort.views, self.settings.paths)
            for scores in (self.training_scores, self.test_scores)
        )

    @property
    def verdicts(self):
        return judge_dlvs(
            self.training_scores, self.test_scores, self.cohort.views, self.test.edges
        )

    @property
    def bundle(self):
        return Bundle.of(self.plan, self.result, self.cohort, self.settings)


def factor_views(n, widths=(30, 20, 10), factors=3, noise=1.0, seed=0):
    """Views that share linear factors, each weaker than the last."""
    random = np.random.default_rng(seed)
    shared = random.standard_normal((n, factors)) * 0.7 ** np.arange(factors)
    return {
        name: shared @ random.standard_normal((factors, p)) + noise * random.standard_normal((n, p))
        for name, p in zip("abcdef", widths, strict=False)
    }


def view_of(random, factors, strengths, width=20):
    """Each factor [samples] loads on every feature, with that SD against noise of SD 1."""
    loadings = random.standard_normal((len(strengths), width)) * np.array(strengths)[:, None]
    return np.column_stack(factors) @ loadings + random.standard_normal((len(factors[0]), width))


def folded(factor):
    return (np.abs(factor) - 0.8) / 0.6


def folded_views(n, seed=0):
    """The second view sees only the size of the first view's factor."""
    random = np.random.default_rng(seed)
    factor = random.standard_normal(n)
    return {"a": view_of(random, [factor], [1.5]), "b": view_of(random, [folded(factor)], [1.5])}


def counts_of(random, depths, factors=(), width=300):
    """Poisson counts at these relative depths, whose proportions follow the factors."""
    log_means = random.normal(-2, 1.5, width) + sum(
        np.outer(factor, 0.5 * random.standard_normal(width)) for factor in factors
    )
    means = np.broadcast_to(np.exp(log_means), (len(depths), width))
    means = means / means.sum(1, keepdims=True) * width / 4
    return random.poisson(depths[:, None] * means).astype(np.float32)
