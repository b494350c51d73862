import numpy as np
import pandas as pd
import pytest

from dlvpm_dist.config.loading import validated
from dlvpm_dist.data.splits import divide
from dlvpm_dist.pipeline.job import Job
from dlvpm_dist.pipeline.prepare import prepare_partition
from tests.cohorts import factor_views, raw_cohort

CLINICAL = {"site": np.arange(500) // 25, "subtype": np.where(np.arange(500) % 10, "usual", "rare")}


def cohort_of(views, each_view=None, **keys):
    own = {name: {"path": "unused", **(each_view or {})} for name in views}
    job = validated(Job, {"views": own, "clinical": "unused", "model": {"n_dlvs": 2}, **keys})
    raw = raw_cohort(views, CLINICAL)
    return prepare_partition(raw, divide(raw, job.cohort, job.split, job.seed), job)


def column(cohort, name, rows):
    return cohort.clinical[name].iloc[rows]


def test_validation_takes_whole_sites():
    cohort = cohort_of(factor_views(500), split={"by": "site"})
    layout = cohort.layout
    inner, validation, test = (
        set(column(cohort, "site", rows)) for rows in (layout.inner, layout.validation, layout.test)
    )
    assert len(validation) == 3 and len(inner | validation | test) == len(
        [*inner, *validation, *test]
    )


@pytest.mark.parametrize("seed", range(4))
def test_validation_keeps_strata_in_proportion(seed):
    cohort = cohort_of(factor_views(500), split={"stratify": "subtype"}, seed=seed)
    assert (column(cohort, "subtype", cohort.layout.validation) == "rare").sum() == 8


def test_a_sweep_sets_the_share():
    assert len(cohort_of(factor_views(500), tune={"validation": 0.3}).layout.validation) == 120


def test_validation_samples_have_no_say_in_preprocessing_or_feature_selection():
    views, keys = factor_views(500), {"top_variance": 0.8, "sparsity": 0.5}
    before = cohort_of(views, keys)
    rows = [int(name[1:]) for name in pd.Index(before.patients)[before.layout.validation]]
    for view in views.values():
        view[rows] = np.random.default_rng(0).lognormal(0, 3, view[rows].shape)
    after = cohort_of(views, keys)
    for name, fitted in before.preprocessors.items():
        assert after.preprocessors[name].features == fitted.features
        np.testing.assert_array_equal(after.preprocessors[name].quantiles, fitted.quantiles)
