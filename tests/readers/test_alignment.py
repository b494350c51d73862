import numpy as np
import pandas as pd
import pytest

from dlvpm_dist.config.inputs import MatrixInput, TableInput
from dlvpm_dist.errors import UserError
from dlvpm_dist.readers import read_cohort


def column(values):
    return pd.Series(values, name="x").to_frame()


def values_of(cohort, view):
    return cohort.views[view].to_frame()["x"].to_dict()


def test_orientation_follows_shared_ids(write):
    views = {
        "a": MatrixInput(path=write(",f1,f2\ns1,1,2\ns2,3,4\n", "a")),
        "b": MatrixInput(path=write(",s2,s1\ng1,5,6\ng2,7,8\n", "b")),
    }
    cohort = read_cohort(views)
    assert cohort.views["a"].to_frame().loc["s1"].tolist() == [1, 2]
    assert cohort.views["b"].to_frame().loc["s1"].tolist() == [6, 8]


def test_ambiguous_orientation_names_the_key_and_any_evidence_settles_it(write):
    path = write(",c1,c2\nr1,1,2\nr2,3,4\n")
    plain, told = MatrixInput(path=path), MatrixInput(path=path, samples_in="columns")
    with pytest.raises(UserError, match="`samples_in: rows`"):
        read_cohort({"a": plain, "b": plain})
    for cohort in (
        read_cohort({"a": plain, "b": told}),
        read_cohort({"a": plain}, column({"c1": 60})),
        read_cohort({"a": plain}, known_features={"a": ["R1"]}),
    ):
        assert cohort.views["a"].samples == ["c1", "c2"]


def test_shared_genes_are_never_taken_for_shared_samples(write):
    views = {
        "a": MatrixInput(path=write(",s1,s2\nTP53,1,2\nESR1,3,4\n", "a")),
        "b": MatrixInput(path=write(",t1,t2\nTP53,1,2\nESR1,3,4\n", "b")),
    }
    with pytest.raises(UserError, match=r"shares no sample ID.*t1, t2.*s1, s2"):
        read_cohort(views)


def test_barcodes_match_by_patient_and_the_primary_tumour_wins():
    rna = {
        "TCGA-AA-0001-11A-01R": 1,
        "TCGA-AA-0001-06A-01R": 2,
        "TCGA-AA-0001-01B-01R": 3,
        "TCGA-AA-0001-01A-01R": 4,
        "TCGA-AA-0002-06A-01R": 5,
        "TCGA-AA-0003-11A-01R": 6,
        "TCGA-AA-0004-01A-01R": np.nan,
        "TCGA-AA-0004-02A-01R": 7,
    }
    cnv = column({"TCGA.AA.0001.01": 8, "TCGA.AA.0003.01": 9})
    cohort = read_cohort({"rna": column(rna), "cnv": cnv}, column({"tcga-aa-0002": 60}))
    assert values_of(cohort, "rna") == {"TCGA-AA-0001": 4, "TCGA-AA-0002": 5, "TCGA-AA-0004": 7}
    assert values_of(cohort, "cnv") == {"TCGA-AA-0001": 8, "TCGA-AA-0003": 9}
    assert list(cohort.clinical.index) == ["TCGA-AA-0002"]
    notes = " ".join(cohort.notes["rna"])
    assert "2 normal" in notes and "2 further" in notes and "1 sample(s) with every value" in notes


def test_ids_keep_their_spelling_unless_files_disagree():
    same = column({"TCGA-AA-0001-01": 1, "a.1": 2, "A-1": 3, "007": 4, "7": 5})
    assert read_cohort({"a": same, "b": same}).views["a"].samples == list(same.index)
    by_r, original = column({"X01.B": 1, "MB.7": 2}), column({"MB-7": 3, "01-B": 4})
    assert values_of(read_cohort({"a": by_r, "b": original}), "a") == {"01-B": 1, "MB-7": 2}


def test_repeats_are_averaged_whatever_their_order(write, read, assert_same):
    random = np.random.default_rng(1)
    values = random.normal(size=(9, 7)) * 10.0 ** random.integers(-6, 6, (9, 7))
    values[0, 0] = np.nan
    frame = pd.DataFrame(values, pd.Index(list("pqpprsqpt"), name="patient"), list("abacaab"))
    found = read(write(frame.to_csv()))
    expected = frame.T.groupby(level=0).mean().T.groupby(level=0).mean()
    np.testing.assert_allclose(found.loc[expected.index, expected.columns], expected, rtol=1e-5)
    for _ in range(3):
        shuffled = frame.iloc[random.permutation(9), random.permutation(7)]
        assert_same(read(write(shuffled.to_csv())), found)


def test_sample_sheet_maps_samples_to_patients(write):
    rows = "SAMPLE_ID,PATIENT_ID,SAMPLE_TYPE\nT1,P1,Metastasis\nT2,P1,Primary\nT3,P2,Primary\n"
    view = write(",T1,T2,T3\nx,1,2,3\n")
    cohort = read_cohort({"a": MatrixInput(path=view, sample_sheet=write(rows, "sheet"))})
    assert values_of(cohort, "a") == {"P1": 2, "P2": 3}
    with pytest.raises(UserError, match=r"no patient for 1 .* T3"):
        short = write(rows.removesuffix("T3,P2,Primary\n"), "sheet")
        read_cohort({"a": MatrixInput(path=view, sample_sheet=short)})


def test_views_may_be_linked_through_another_but_not_apart(write):
    a, b, c = column({"p": 1}), column({"q": 1}), column({"p": 1, "q": 2})
    assert set(read_cohort({"a": a, "b": b, "c": c}).views) == {"a", "b", "c"}
    with pytest.raises(UserError, match="View 'b' shares no sample ID with View 'a'"):
        read_cohort({"a": a, "b": b})
    with pytest.raises(UserError, match="shares no sample ID with the views"):
        read_cohort({"a": a}, TableInput(path=write("patient,age\nz,50\n")))


def test_arrays_of_every_kind(frame):
    import torch
    from scipy import sparse

    values = frame.to_numpy()
    views = {"a": values, "b": sparse.csc_array(values), "c": torch.tensor(values)}
    for matrix in read_cohort({**views, "d": values.tolist()}).views.values():
        assert matrix.samples == list("01234567") and list(matrix.features) == list("01234")
        np.testing.assert_array_equal(matrix.to_numpy(), values)


def test_arrays_borrow_ids_only_from_a_single_order(frame):
    values = frame.to_numpy()
    assert read_cohort({"a": values, "b": frame}).views["a"].samples == list(frame.index)
    assert read_cohort({"a": values}, frame).views["a"].samples == list(frame.index)
    assert list(read_cohort({"a": values}, frame.reset_index()).clinical.index) == list("01234567")
    for views in ({"a": values, "b": values[1:]}, {"a": values, "b": frame, "c": frame[::-1]}):
        with pytest.raises(UserError, match="same order"):
            read_cohort(views)


def test_bad_objects(frame):
    for view, message in [
        (np.ones(3), r"shape \(3,\)"),
        (np.ones((0, 3)), "empty"),
        (frame.assign(stage="II"), "column 'stage' holds 'II'"),
        (frame.assign(x=np.inf), "sample 'P00', feature 'x' is infinite"),
    ]:
        with pytest.raises(UserError, match=message):
            read_cohort({"a": view})


@pytest.mark.parametrize(
    ("kept", "other"),
    [
        ("Abnormal", "Solid Tissue Normal"),
        ("Recurrent Tumor", "Primary Xenograft Tissue"),
        ("Metastatic", "Cell Lines"),
    ],
)
def test_a_patients_own_tumour_comes_before_normals_and_cultures(kept, other, write, read):
    sheet = f"sample,patient,sample_type\nA,P1,{other}\nB,P1,{kept}\nC,P2,Primary Tumor\n"
    path = write("sample,g1,g2\nA,1,1\nB,2,2\nC,3,3\n")
    assert read(path, sample_sheet=write(sheet, "sheet.csv"))["g1"].to_dict() == {"P1": 2, "P2": 3}


def test_target_barcodes_group_by_patient():
    codes = ["TARGET-20-PADYIR-60A-01R", "TARGET-20-PADYIR-04A-01R", "TARGET-20-PAEAKL-14A-01R"]
    rna = pd.DataFrame({"g": [1.0, 2.0, 3.0]}, codes)
    raw = read_cohort({"rna": rna, "dna": pd.DataFrame({"g": [4.0]}, ["TARGET.20.PADYIR.09A"])})
    assert raw.views["rna"].to_frame()["g"].to_dict() == {"TARGET-20-PADYIR": 2}
