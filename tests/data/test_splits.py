import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dlvpm_dist.config.cohort import CrossValidation, Selection, Split
from dlvpm_dist.data.families import Families
from dlvpm_dist.data.splits import divide, folds
from dlvpm_dist.errors import UserError
from tests.cohorts import raw_cohort


def cohort(sites, **columns):
    views = {"a": np.ones((len(sites), 1)), "b": np.ones((len(sites) - 2, 1))}
    return raw_cohort(views, {"site": list(sites), **columns})


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(st.integers(2, 30), min_size=3, max_size=8), st.sampled_from(["by", "stratify"]))
def test_nobody_is_lost_and_levels_stay_whole_or_in_proportion(sizes, way):
    raw, split = cohort(np.repeat(np.arange(len(sizes)), sizes)), Split(**{way: "site"})
    site, partition = raw.clinical["site"], divide(raw, Selection(), split, seed=1)
    assert sorted(partition.training + partition.test) == list(site.index)
    share = site.index.isin(partition.test).astype(int)
    held_out = np.bincount(site.astype(int), share)
    if way == "by":
        assert partition.test and all(
            n in (0, size) for n, size in zip(held_out, sizes, strict=True)
        )
    else:
        assert np.abs(held_out - np.multiply(sizes, share.mean())).max() <= 1
    plan = CrossValidation(folds=3)
    drawn = [d for *_, d in folds(site.index, raw.clinical, split, plan, 0, Families())]
    assert sorted(patient for d in drawn for patient in d.test) == list(site.index)


def test_the_seed_alone_decides_the_split():
    tests = [divide(cohort("a" * 50), Selection(), Split(), seed).test for seed in (0, 0, 1)]
    assert tests[0] == tests[1] != tests[2] and len(tests[0]) == 10


def test_filters_and_small_sites_drop_patients_and_say_so():
    raw = cohort("aaaaaabbbb", purity=np.arange(10) / 10, sex=["MALE"] + ["FEMALE"] * 9)
    filters = {"purity": {"max": 0.85}, "sex": "female"}
    selection = Selection(filters=filters, min_patients={"site": 3})
    # Site b has three patients left, but one is a test patient and so has no say.
    partition = divide(raw, selection, Split(test_ids="ids"), 0, ["p00001", "p00006"])
    assert (partition.training, partition.test) == ([f"p0000{i}" for i in (2, 3, 4, 5)], ["p00001"])
    assert [note.split()[1] for note in partition.notes] == ["1", "1", "3"]
    with pytest.raises(UserError, match=r"No sample is left.*MALE"):
        divide(raw, Selection(filters={"sex": "woman"}), Split(), 0)
