"""Large inputs are worked in blocks. With tiny blocks, small inputs must give the same result."""

import numpy as np
import pandas as pd
import pytest

from dlvpm_dist import DLVPM
from dlvpm_dist.analysis.concordance import concordance
from dlvpm_dist.analysis.dutilleul import modified_t_test
from tests.cohorts import factor_views, prepared

VIEWS = factor_views(120)
TABLE = pd.DataFrame(VIEWS["c"])


def scores(folder):
    return DLVPM(2, epochs=0).fit_transform(VIEWS)["a"]


def streamed(folder):
    cohort = prepared(VIEWS, folder=str(folder), cohort={"streaming": True})[1]
    return cohort.shards.load(cohort.layout.everyone).views[0]


def c_index(folder):
    outcome = pd.DataFrame({"time": TABLE[0].abs(), "event": TABLE[1] > 0})
    return concordance(TABLE[2], outcome, 50)[["c_index", "low"]]


def spatial_p(folder):
    return modified_t_test(TABLE[[0]], TABLE[[1, 2, 3]], TABLE[[4, 5]].to_numpy())["p"]


@pytest.mark.parametrize(
    ("constant", "size", "work"),
    [
        ("data.feature_summary.CELLS_IN_TILE", 500, scores),
        ("data.preprocessing.CELLS_IN_TILE", 500, scores),
        ("data.blocks.CELLS_IN_TILE", 500, scores),
        ("data.blocks._ROWS_IN_TILE", 7, scores),
        ("inference.bundle._ROWS_AT_ONCE", 7, scores),
        ("data.shuffle._SHARDS_IN_RUN", 3, streamed),
        ("analysis.concordance.EVENTS_AT_ONCE", 7, c_index),
        ("analysis.dutilleul.FIELD_CELLS_AT_ONCE", 240, spatial_p),
    ],
)
def test_the_size_of_a_block_changes_nothing(constant, size, work, monkeypatch, tmp_path):
    whole = work(tmp_path / "whole")
    monkeypatch.setattr(f"dlvpm_dist.{constant}", size)
    np.testing.assert_allclose(work(tmp_path / "blocks"), whole, atol=1e-4)
