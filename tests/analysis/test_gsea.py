import gzip

import numpy as np
import pandas as pd
import pytest

from dlvpm_dist.analysis.gsea import enrich, enrich_loci
from dlvpm_dist.errors import UserError
from dlvpm_dist.readers.formats.gene_sets import read_gene_sets

GENES = [f"G-{i}X" for i in range(400)]


def ranking(seed=0):
    features = [f"{gene.replace('-', '_')}_{5000 + 7 * i}" for i, gene in enumerate(GENES)]
    return pd.Series(np.sort(np.random.default_rng(seed).normal(size=400))[::-1], features)


def test_matches_fgsea(reference_data):
    folder = reference_data / "genesets_gsea"
    ranks = pd.read_csv(folder / "exampleRanks.rnk", sep="\t", header=None, index_col=0)[1]
    table = enrich(ranks, read_gene_sets(str(folder / "examplePathways.gmt")))
    table.index = table.gene_set.str.split("_").str[0].astype(int)
    expected = pd.read_csv(folder / "fgsea_res.tsv", sep="\t", index_col=0).loc[table.index]
    assert len(table) == 586 and (table["size"] == expected["size"]).all()
    np.testing.assert_allclose(table.es, expected.ES, atol=1e-9)
    np.testing.assert_allclose(table.nes, expected.NES, rtol=0.02)
    np.testing.assert_allclose(table.p, expected.pval, atol=0.03)


def test_score_is_the_extreme_of_the_running_sum():
    values, hits = ranking(), np.r_[3, 50, 200:400:9]
    row = enrich(values, {"set": [GENES[i] for i in hits]}, permutations=100).iloc[0]
    member = np.isin(np.arange(400), hits)
    walk = np.cumsum(
        np.where(member, values.abs() / values[member].abs().sum(), -1 / (~member).sum())
    )
    assert row.es == pytest.approx(walk[np.abs(walk).argmax()]) and row.es < 0
    assert row.leading_edge.split(", ") == [GENES[i] for i in hits[::-1] if i > walk.argmin()]


def test_random_sets_have_uniform_p_values():
    rng = np.random.default_rng(1)
    sets = {str(k): list(rng.choice(GENES, rng.integers(15, 40), False)) for k in range(1000)}
    p = enrich(ranking(), sets, permutations=2000).p
    assert (p < 0.05).mean() == pytest.approx(0.05, abs=0.02)
    assert p.mean() == pytest.approx(0.5, abs=0.03)


def test_loci_are_ranked_for_each_dlv_within_the_size_limits():
    loci = pd.concat(
        pd.DataFrame({"feature": ranking().index, "dlv": dlv, "statistic": sign * ranking()})
        for dlv, sign in [("dlv1", 1), ("dlv2", -1)]
    )
    sets = {"top": GENES[:60:3], "small": [*GENES[:14], "ABSENT"], "large": GENES[:101]}
    table = enrich_loci(loci, sets, max_size=100, permutations=1000)
    assert table[["dlv", "gene_set"]].to_numpy().tolist() == [["dlv1", "top"], ["dlv2", "top"]]
    assert table.nes[0] > 2 and table.nes[1] < -2 and (table.fdr < 0.01).all()


def test_sets_with_other_ids_are_refused():
    with pytest.raises(UserError, match="one kind of ID"):
        enrich(ranking(), {"set": [f"ENSG{i:011d}" for i in range(30)]})


def test_gmt_as_a_spreadsheet_or_enrichr_saves_it(tmp_path):
    text = '\ufeff"a, b"\t"unclosed\tX\tY \tX\t\t\r\n\r\nc\t\tZ,1.0\r\n'.encode()
    (tmp_path / "s.gmt").write_bytes(text)
    (tmp_path / "s.gmt.gz").write_bytes(gzip.compress(text))
    for name in ("s.gmt", "s.gmt.gz"):
        assert read_gene_sets(str(tmp_path / name)) == {"a, b": ["X", "Y"], "c": ["Z"]}


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"a,na,X", "line 1"), (b"a\t\tX\na\t\tY", "line 2"), (b"", "no genes"), (b"\xff", "UTF-8")],
)
def test_bad_gmt(tmp_path, content, message):
    (tmp_path / "s.gmt").write_bytes(content)
    with pytest.raises(UserError, match=message):
        read_gene_sets(str(tmp_path / "s.gmt"))
