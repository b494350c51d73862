import itertools

import numpy as np
import pytest

from dlvpm_dist.data.feature_names import gene_symbols, match_features

SPELLINGS = [
    ["ESR1", "HLA-A", "NKX2-5", "A2M"],
    ["esr1", "hla-a", "nkx2-5", "a2m"],
    ["ESR1", "HLA_A", "NKX2.5", "A2M"],
    ["ESR1 (2099)", "HLA-A (3105)", "NKX2-5 (1482)", "A2M (2)"],
    ["ESR1|2099", "HLA-A|3105", "NKX2-5|1482", "A2M|2"],
    ["ESR1_2099", "HLA_A_3105", "NKX2_5_1482", "A2M_2"],
    ["ESR1..2099.", "HLA.A..3105.", "NKX2.5..1482.", "A2M..2."],
]


def test_every_spelling_matches_every_other():
    for wanted, available in itertools.product(SPELLINGS, repeat=2):
        assert match_features(wanted, available[::-1]).tolist() == [3, 2, 1, 0]


@pytest.mark.parametrize(
    ("wanted", "available", "expected"),
    [
        (["ENSG00000091831.24"], ["ENSG00000091832", "ENSG00000091831.2"], [1]),
        (["ENSG00000002586"], ["ENSG00000002586.20_PAR_Y", "ENSG00000002586.20"], [1]),
        (["ESR1", "ENSG00000141510"], ["TP53|ENSG00000141510.18", "ESR1|ENSG00000091831"], [1, 0]),
        (["ESR1_2099", "MLL3_58508"], ["KMT2C (58508)", "2099"], [1, 0]),
        (["ESR1_2099", "hsa_let_7a_1", "rna_1"], ["hsa-let-7a-1", "ESR1", "rna"], [1, 0, -1]),
        (["ESR1"], ["esr1", "ESR1", "ESR1|2099"], [1]),
        (["rna_1"], ["rna_2"], [-1]),
        (["rna_100"], ["rna_200"], [-1]),
        (["rna_100", "rna_200"], ["cnv_100", "cnv_200", "rna"], [-1, -1]),
        (["hsa_let_7a_1"], ["hsa_let_7a_2", "hsa-let-7a"], [-1]),
        (["hsa_mir_2099"], ["ESR1 (2099)", "hsa-mir"], [-1]),
        (["NKX2_1", "KRTAP5_10"], ["NKX2", "KRTAP5", "A1BG (1)"], [-1, -1]),
        (["0", "1", "2"], ["A1BG (1)", "A2M (2)"], [-1, -1, -1]),
        (["?|100130426"], ["?|100133144"], [-1]),
        (["SLC35E2"], ["SLC35E2|728661", "SLC35E2|9906"], [-1]),
        (["ESR1"], [], [-1]),
    ],
)
def test_matches(wanted, available, expected):
    assert match_features(wanted, available).tolist() == expected


def test_order_changes_nothing():
    wanted = ["ESR1", "esr1", "TP53|7157", "Tp53", "MYC", "CD4 (920)"]
    available = ["Esr1", "ESR1", "7157", "TP53", "myc", "Myc", "CD4_920"]
    random = np.random.default_rng(0)

    def pairs():
        ours, theirs = random.permutation(wanted).tolist(), random.permutation(available).tolist()
        return {ours[i]: theirs[j] for i, j in enumerate(match_features(ours, theirs)) if j >= 0}

    expected = {
        "ESR1": "ESR1",
        "esr1": "Esr1",
        "TP53|7157": "7157",
        "Tp53": "TP53",
        "CD4 (920)": "CD4_920",
    }
    assert all(pairs() == expected for _ in range(20))


def test_gene_symbols():
    for spelling in (SPELLINGS[1], *SPELLINGS[3:6]):
        assert gene_symbols(spelling) == SPELLINGS[0]
    assert gene_symbols(["ESR1|ENSG00000091831.2", "?|100130426"]) == ["ESR1", "?|100130426"]
