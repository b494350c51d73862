"""Samples, features and views that repeat others."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from dlvpm_dist import DLVPM, UserError
from dlvpm_dist.config.cohort import CrossValidation, Selection, Split
from dlvpm_dist.data.copied_features import clinical_copies
from dlvpm_dist.data.families import identical_pairs
from dlvpm_dist.data.pieces import run_in_turn
from dlvpm_dist.data.splits import divide, folds
from dlvpm_dist.pipeline.job import Job
from dlvpm_dist.pipeline.prepare import prepare_partition
from dlvpm_dist.readers import read_cohort
from tests.cohorts import factor_views, raw_cohort


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_samples_entered_twice_stay_on_one_side_of_every_split(layout):
    values = np.random.default_rng(0).poisson(1, (150, 60)).astype("f")
    raw = read_cohort(
        {"a": layout(np.vstack([values] * 2)), "b": np.random.default_rng(1).random((300, 4))}
    )
    partition = divide(raw, Selection(), Split(), 0)
    job = Job(views=dict.fromkeys("ab", "x"), model={"n_dlvs": 1})
    cohort = prepare_partition(raw, partition, job)
    inner = cohort.patients[: cohort.layout.n_inner]
    each = folds(cohort.patients, None, Split(), CrossValidation(), 0, cohort.families)
    listed = divide(raw, Selection(), Split(test_ids="ids"), 0, ["3", "160"]).test
    for side in (partition.test, inner, listed, *(fold.test for *_, fold in each)):
        assert side and {(int(sample) + 150) % 300 for sample in side} == set(map(int, side))
    assert len(partition.test) == 60 and len(cohort.families.copies) == 150


def test_rows_with_little_to_them_are_alike_by_chance():
    calls = np.random.default_rng(0).random((200, 30)) < 0.02
    raw = raw_cohort({"a": calls.astype(float), "b": factor_views(200)["b"]})
    assert not divide(raw, Selection(), Split(), 0).families.first


def test_a_patients_samples_stay_together():
    views = {name: pd.DataFrame(x).rename(index=str) for name, x in factor_views(120).items()}
    clinical = pd.DataFrame({"patient_id": [f"P{n // 3}" for n in range(120)]}, views["a"].index)
    partition = divide(read_cohort(views, clinical), Selection(), Split(), 0)
    assert (clinical.loc[partition.test].value_counts() == 3).all() and len(partition.test) == 24
    assert not partition.families.copies


@pytest.mark.parametrize("change", [np.copy, np.exp, lambda x: 3 * x[:, ::-2] + 1])
def test_a_view_that_copies_another_is_refused(change):
    values = factor_views(80)["a"]
    with pytest.raises(UserError, match="'a' and 'b' hold the same measurements"):
        DLVPM(1, epochs=0).fit({"a": values, "b": change(values)})


def test_a_confound_is_never_also_a_feature():
    views = {name: pd.DataFrame(x).add_prefix("f") for name, x in factor_views(150).items()}
    random = np.random.default_rng(0)
    clinical = pd.DataFrame(
        {"dose": random.lognormal(size=150), "arm": random.choice([*"xyz"], 150)}
    )
    views["a"] = views["a"].assign(v1=np.log1p(clinical["dose"]), v2=clinical["arm"] == "y")
    model = DLVPM(1, epochs=0).fit(views, confounds=clinical)
    assert len(model.feature_names_["a"]) == 30
    assert "v1 (dose), v2 (arm)" in " ".join(model.account_["View a"])


def test_a_rare_mutation_that_coincides_with_a_small_site_is_no_copy():
    site = pd.DataFrame({"site": ["small"] * 2 + ["a", "b"] * 49})
    genes = pd.DataFrame({"rare": site["site"] == "small", "coded": site["site"] == "a"}, dtype="f")
    assert clinical_copies(genes, site) == {"coded": "site"}


def test_patients_with_the_same_few_mutations_are_no_copies_even_when_standardised():
    random = np.random.default_rng(0)
    calls = 1.0 * (random.random((300, 40)) < np.r_[[0.5] * 5, [0.02] * 35])
    assert pd.DataFrame(calls).duplicated().sum() > 50
    snv, rna = (calls - calls.mean(0)) / (calls.std(0) + 0.01), random.standard_normal((300, 5))
    rna[7] = rna[250]
    raw = raw_cohort({"snv": snv, "rna": rna})
    assert identical_pairs(raw, raw.views["rna"].samples, run_in_turn) == [("p00007", "p00250")]


def test_batches_that_were_standardised_apart_hold_no_copies_but_a_true_one():
    random = np.random.default_rng(0)
    calls = (random.random((400, 80)) < 0.02).astype(float)
    calls[[350, 360]] = random.random(80) < 0.5
    scaled = [(part - part.mean(0)) / (part.std(0) + 0.1) for part in (calls[:300], calls[300:])]
    raw = read_cohort({"snv": pd.DataFrame(np.vstack(scaled)).add_prefix("P", axis=0)})
    assert identical_pairs(raw, raw.samples, run_in_turn) == [("P350", "P360")]
