import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from dlvpm_dist.analysis.finished_run import FinishedRun
from dlvpm_dist.maths.factors import FeatureMoments, expected_factors, reliabilities
from dlvpm_dist.pipeline.job import load_job
from dlvpm_dist.runs.folder import RunFolder


def test_views_count_by_their_reliability_and_absent_ones_are_allowed_for():
    random, true = np.random.default_rng(0), np.array([0.9, 0.6, 0.3])[:, None, None]
    factor = random.standard_normal((20_000, 1))
    scores = true * factor + np.sqrt(1 - true**2) * random.standard_normal((3, 20_000, 1))
    edges = {"ab": 0.54, "ac": 0.27, "bc": 0.18}
    found = reliabilities([{"views": [*e], "correlations": [r]} for e, r in edges.items()], "abc")
    np.testing.assert_allclose(found, true[:, 0])
    scores[0, 10_000:] = np.nan
    combined = expected_factors(scores, found)
    for rows, views in [(slice(10_000), slice(3)), (slice(10_000, None), slice(1, 3))]:
        design = scores[views, rows, 0].T
        best = design @ np.linalg.lstsq(design, factor[rows])[0]
        np.testing.assert_allclose(combined[rows], best, atol=0.1)


def test_sparse_blocks_give_the_figures_of_the_dense_whole():
    random = np.random.default_rng(0)
    values, dlvs = random.poisson(0.2, (60, 5)).astype(np.float32), random.normal(3, 2, (60, 2))
    moments = FeatureMoments(5, 2)
    for rows in (slice(25), slice(25, 60)):
        moments.add(sparse.csr_array(values[rows]), dlvs[rows])
    np.testing.assert_allclose(moments.loadings, np.corrcoef(values.T, dlvs.T)[:5, 5:], atol=1e-6)


def test_a_runs_tables_equal_a_direct_calculation(here):
    run = FinishedRun(RunFolder("run"), load_job("run/job.yaml"))
    training, test = (run.scores(split)["mirna"]["dlv2"] for split in ("train", "test"))
    loadings = pd.read_parquet("run/summary/loadings.parquet").query("view == 'mirna'")
    expected = run.features("mirna", training.index).corrwith(training)
    np.testing.assert_allclose(loadings["dlv2"], expected[loadings["feature"]], atol=1e-5)
    features = run.features("mirna", test.index).loc[test.index]
    residuals = np.linalg.lstsq(np.vander(test, 2), features)[1].sum()
    shares = pd.read_parquet("run/summary/variance_explained.parquet").set_index(["view", "dlv"])
    whole = features.var(ddof=0).sum() * len(test)
    assert shares.loc[("mirna", "dlv2"), "r2"] == pytest.approx(1 - residuals / whole, abs=1e-5)
    factors = pd.read_parquet("run/factors.parquet")
    assert list(factors) == ["sample", "split", "dlv1", "dlv2", "dlv3"] and len(factors) == 150
    assert "What each DLV is" in (here / "run/report.html").read_text()
