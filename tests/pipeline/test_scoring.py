import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from dlvpm_dist import DLVPM, UserError
from dlvpm_dist.config.new_cohort import Scoring
from dlvpm_dist.data import new_view
from dlvpm_dist.data.matrix import Matrix
from dlvpm_dist.inference.coverage import feature_weights
from dlvpm_dist.inference.scoring import score_view
from tests.cohorts import factor_views

pytestmark = pytest.mark.filterwarnings("error:View '")

GENES = [f"GENE{i}_{1000 + 7 * i}" for i in range(80)]


@pytest.fixture(scope="module")
def cohort():
    """Only the first 20 genes carry the signal."""
    random, views = np.random.default_rng(1), factor_views(500, widths=(20, 20))
    rna = np.hstack([views["a"], random.standard_normal((500, 60))]) + random.normal(12, 2, 80)
    snv = random.random((500, 80)) < 0.3 / (1 + np.exp(-views["b"][:, :1]))
    ids = [f"p{i}" for i in range(500)]
    return {
        "rna": pd.DataFrame(rna, ids, GENES),
        "other": pd.DataFrame(views["b"], ids),
        "snv": pd.DataFrame(snv, ids, [f"GENE{i}" for i in range(80)]).astype(float),
    }


@pytest.fixture(scope="module")
def model(cohort):
    training = {view: table[:300] for view, table in cohort.items()}
    return DLVPM(2, [("rna", "other"), ("snv", "other", 0.1)], encoder="linear", epochs=0).fit(
        training
    )


@pytest.fixture
def rna(cohort):
    return cohort["rna"][300:]


def scores(model, table, **options):
    return model.transform({"rna": table}, **options)["rna"]


@pytest.mark.parametrize("spelling", ["gene{}", "GENE{} ({})", "GENE{}|{}"])
def test_features_match_by_name_in_any_order(model, rna, spelling):
    respelt = rna.set_axis([spelling.format(i, 1000 + 7 * i) for i in range(80)], axis=1)
    respelt = respelt.sample(frac=1, axis=1, random_state=0).assign(note="text", extra=1.0)
    pd.testing.assert_frame_equal(scores(model, respelt), scores(model, rna))


def test_an_absent_feature_is_a_missing_one(model, rna):
    blank = rna.assign(**dict.fromkeys(GENES[:5], np.nan))
    pd.testing.assert_frame_equal(scores(model, rna[GENES[5:]]), scores(model, blank))
    assert scores(model, blank).corrwith(scores(model, rna)).min() > 0.9


def test_a_linear_models_weights_are_its_squared_coefficients(model):
    bundle = model.bundle_
    coefficients = bundle.scores("rna", np.eye(81, 80, dtype=np.float32), None)
    squares = np.square(coefficients[:-1] - coefficients[-1]).sum(1)
    np.testing.assert_allclose(feature_weights(bundle, "rna"), squares / squares.sum(), atol=1e-6)


def test_coverage_counts_what_the_model_uses(model, rna):
    assert scores(model, rna[GENES[:20]]).corrwith(scores(model, rna)).min() > 0.95
    for table in (rna[GENES[20:]], rna.assign(**dict.fromkeys(GENES[:20], np.nan))):
        with pytest.raises(UserError, match=r"View 'rna': coverage .* 60 of the model's 80"):
            scores(model, table)
    assert np.isfinite(scores(model, rna[GENES[20:]], min_coverage=0)).all().all()
    with pytest.raises(UserError, match="has 0 of the model's 80"):
        scores(model, rna.set_axis([f"x{i}" for i in range(80)], axis=1), min_coverage=0)


def calls(model, view, table):
    listed = table.loc[:, table.any()]
    held = Matrix.held(list(listed.index), list(listed), listed.to_numpy())
    matrix = Matrix(held.features, held.pieces, absent_is_zero=True)
    return score_view(model.bundle_, view, matrix, None, Scoring()).scores


def test_an_unlisted_gene_is_unmutated_but_a_panel_is_refused(model, cohort):
    snv = cohort["snv"][300:]
    expected = model.transform({"snv": snv})["snv"]
    for rows in (slice(1), slice(3), slice(None)):
        np.testing.assert_allclose(calls(model, "snv", snv[rows]), expected[rows], atol=1e-5)
    with pytest.raises(UserError, match="targeted panel"):
        calls(model, "snv", snv.iloc[:, :5])
    with pytest.raises(UserError, match="not trained on such"):
        calls(model, "rna", snv)


def test_a_panel_is_suspected_where_most_genes_are_called_but_not_the_heaviest(cohort):
    random, driver = np.random.default_rng(0), cohort["other"].to_numpy()[:, :1] > 0
    chances = np.where(np.arange(80) < 8, 0.6 * driver, 0.1)
    snv = cohort["snv"] * 0 + (random.random((500, 80)) < chances)
    model = DLVPM(1, epochs=0).fit({"snv": snv[:300], "other": cohort["other"][:300]})
    lightest = snv.iloc[300:, np.argsort(feature_weights(model.bundle_, "snv"))[:74]]
    held = Matrix.held(list(lightest.index), list(lightest), lightest.to_numpy())
    matrix = Matrix(held.features, held.pieces, absent_is_zero=True)
    scored = score_view(model.bundle_, "snv", matrix, None, Scoring(min_coverage=0.01))
    (caution,) = scored.cautions
    assert "74 of the model's genes are mutated" in caution and "targeted panel" in caution


@pytest.mark.parametrize("preprocess", ["rank_normal", "standardize", "none"])
def test_transfer_recovers_the_scores_in_any_units(cohort, rna, preprocess):
    training = {view: cohort[view][:300] for view in ("rna", "other")}
    model = DLVPM(2, epochs=1, preprocess=preprocess).fit(training)
    with pytest.warns(UserWarning, match="normalised within this cohort"):
        moved = scores(model, 2**rna)
    np.testing.assert_allclose(np.cov(moved.T, ddof=0), np.eye(2), atol=1e-5)
    np.testing.assert_allclose(moved.mean(), 0, atol=1e-5)
    assert moved.corrwith(scores(model, rna)).min() > 0.98
    # Only the interpolation between quantiles depends on the units.
    np.testing.assert_allclose(scores(model, rna - 20, transfer=True), moved, atol=0.02)


def test_another_scale_is_refused_where_there_is_no_transfer(model, rna):
    with pytest.raises(UserError, match=r"scale differs.*needs 20 or more samples"):
        scores(model, 2 ** rna[:1])
    with pytest.raises(UserError, match=r"scale differs.*transfer=True"):
        scores(model, 2**rna, transfer=False)
    with pytest.raises(UserError, match="needs 20 or more samples"):
        scores(model, rna[:19], transfer=True)
    with pytest.raises(UserError, match="do not span 2"):
        scores(model, rna[GENES[:1]], transfer=True, min_coverage=0)
    saturated = scores(model, rna + 1000, check_scale=False)
    assert np.ptp(saturated, axis=0).max() < 1e-5


def test_odd_samples_are_named_and_leave_the_rest_alone(model, rna):
    odd = rna.copy()
    odd.loc["p300"] *= 100
    odd.loc["p301", GENES[3:]] = np.nan
    with pytest.warns(UserWarning) as caught:
        found = scores(model, odd)
    assert [str(w.message).rpartition(" ")[2] for w in caught] == ["p300.", "p301."]
    pd.testing.assert_frame_equal(found[2:], scores(model, rna)[2:])


def test_a_large_transfer_ignores_pieces_and_order(model, rna, monkeypatch):
    monkeypatch.setattr(new_view, "_MOST_IN_SAMPLE", 100)

    def transferred(table, size):
        parts = [table[start : start + size] for start in range(0, len(table), size)]
        pieces = [Matrix.held(list(p.index), GENES, p.to_numpy()).pieces[0] for p in parts]
        matrix = Matrix(GENES, pieces)
        return score_view(model.bundle_, "rna", matrix, None, Scoring(transfer=True)).scores

    whole = transferred(rna, 200)
    np.testing.assert_allclose(transferred(rna[::-1], 3)[::-1], whole, atol=1e-5)


def test_sparse_and_dense_counts_score_alike(cohort):
    counts = np.random.default_rng(0).poisson(np.exp(cohort["other"].to_numpy() - 4))
    model = DLVPM(2, epochs=0, log={"a": True}).fit({"a": counts, "b": cohort["rna"].to_numpy()})
    whole = model.transform({"a": sparse.csr_matrix(counts)})["a"]
    busiest = counts.astype(bool).sum(1).argsort()[-3:]
    np.testing.assert_allclose(
        model.transform({"a": counts[busiest]})["a"], whole[busiest], atol=1e-5
    )
    with pytest.raises(UserError, match="takes raw counts"):
        model.transform({"a": counts - 0.5}, transfer=False)
