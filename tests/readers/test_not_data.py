"""What lies among a table's data without being data, and rows that only share a name."""

import numpy as np
import pandas as pd
import pytest

from dlvpm_dist.errors import UserError
from dlvpm_dist.readers import read_cohort


@pytest.fixture
def beside(frame, write):
    """Read a table as the view `x`, beside a plain one of the same patients."""

    def beside(table):
        raw = read_cohort({"x": write(table.to_csv()), "other": frame})
        return raw.views["x"].to_frame(), " ".join(raw.notes["x"])

    return beside


@pytest.mark.parametrize(
    "extra",
    [
        {f"P0{n}.Detection.Pval": 0.0 for n in range(8)},
        {f"P0{n} Methylated signal": 9.0 for n in range(8)},
        {"mean": 1.0, "adj.P.Val": 0.1, "log2FC": 2.0},
        {"Peptides": 3, "Band": "1p", "Unique peptides found": 4},
    ],
)
def test_columns_that_are_no_samples_never_become_patients(extra, frame, beside, assert_same):
    found, notes = beside(frame.T.assign(**extra))
    assert_same(found, frame)
    assert min(extra) in notes or "annotations" in notes


def test_a_statistic_is_no_sample_even_with_no_other_file(frame, write, read, assert_same):
    table = frame.T.rename_axis("gene").assign(**{"P00.Detection.Pval": 0, "q values": 0.1})
    assert_same(read(write(table.to_csv())), frame)


def test_an_id_that_matches_no_other_file_is_kept_and_named(frame, beside):
    found, notes = beside(frame.rename(index={"P03": "PO3"}))
    assert "PO3" in found.index and "1 ID(s) match no other file: PO3" in notes


def test_phenotypes_among_features_are_left_out_and_named(frame, write, read, beside, assert_same):
    table = frame.assign(age_at_diagnosis=60, **{"OS.time": 5, "stage": ["1", "2A"] * 4})
    for layout in (table, table.drop(columns="stage").T):
        found, notes = beside(layout)
        assert_same(found, frame)
        assert "OS.time, age_at_diagnosis" in notes
    path = write(table.to_csv())
    assert "age_at_diagnosis" in read(path, keep_columns="age*")
    assert "OS.time" in read(path, known=["ESR1", "OS.time"])


def test_a_view_of_phenotypes_and_proteins_with_long_names_stay_whole(frame, write, read):
    clinical = frame.set_axis(["age", "sex", "stage", "grade", "ki67"], axis=1)
    proteins = frame.rename(columns={"ESR1": "Sex hormone-binding globulin", "TP53": "BMI-1"})
    assert [read(write(table.to_csv())).shape for table in (clinical, proteins)] == [(8, 5)] * 2


def test_the_covariates_of_a_real_table_are_no_features(reference_data, read):
    file = "cbioportal_metabric/expression_subset/METABRIC_RNA_Mutation_first237.csv"
    partly_text = ["*_mut", "integrative_cluster"]
    assert read(reference_data / file, ignore_columns=partly_text).shape == (237, 489)


@pytest.mark.parametrize(
    ("low", "high", "code", "is_missing"),
    [
        (1e4, 1e8, 0, True),
        (18, 32, 0, True),
        (-3, 3, -999, True),
        (0.1, 14, 0, False),
        (1, 5000, 0, False),
        (1, 5000, 999, False),
    ],
)
def test_a_number_far_from_all_measurements_is_a_placeholder(
    low, high, code, is_missing, frame, write, read
):
    table = frame.copy()
    table[:] = np.linspace(low, high, frame.size, dtype="f").reshape(frame.shape)
    table.iloc[[1, 4], 2] = code
    path = write(table.to_csv())
    assert read(path).isna().to_numpy().sum() == 2 * is_missing
    assert read(path, missing=[]).notna().all(axis=None)
    assert read(path, missing=code).isna().sum().sum() == 2


def test_decoys_and_contaminants_are_no_proteins(write, read):
    text = "Protein IDs\tLFQ intensity A\tLFQ intensity B\tReverse\tOnly identified by site\n"
    text += "Q1\t0\t20\t\t\nQ2\t5\t30\t\t\nQ3\t1\t1\t+\t\nQ4\t1\t1\t\t+\nCON__Q5\t1\t1\t\t\n"
    found = read(write(text), samples_in="columns")
    assert found.fillna(-1).to_dict("list") == {"Q1": [-1, 20], "Q2": [5, 30]}


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_rows_that_a_column_tells_apart_are_not_averaged(
    suffix, frame, tmp_path, read, assert_same
):
    def saved(**column):
        table, path = pd.concat([frame, frame + 2]).assign(**column), tmp_path / f"view.{suffix}"
        getattr(table, f"to_{suffix}")(path)
        return path

    for name, values in {"tissue": ["tumour", "blood"], "day": [0, 7], "dose": [1, 5]}.items():
        with pytest.raises(UserError, match=f"no replicates: '{name}' tells them apart"):
            read(saved(**{name: np.repeat(values, 8)}))
        assert_same(read(saved(**{name: np.repeat(values, 8)}), ignore_columns=[name]), frame + 1)
    assert_same(read(saved(replicate=np.repeat(["a", "b"], 8), tissue="tumour")), frame + 1)


@pytest.mark.parametrize("flags", [("Yes", "No"), ("True", "False")])
def test_depmaps_default_entry_stands_for_its_model(flags, write, read):
    text = ",SequencingID,ModelID,IsDefaultEntryForModel,A (1),B (2)\n"
    text += "0,CDS-a,ACH-1,{1},9,9\n1,CDS-b,ACH-1,{0},1,2\n2,CDS-c,ACH-2,{0},3,4\n"
    assert read(write(text.format(*flags))).T.to_dict("list") == {"ACH-1": [1, 2], "ACH-2": [3, 4]}


def test_features_that_only_share_a_name_are_kept_apart(write, read_matrix, read):
    text = "gene,site,S1,S2\nAKT1,S473,1,2\nAKT1,T308,3,4\nTP53,S15,5,6\n"
    assert read(write(text)).loc["S1"].to_dict() == {"AKT1 [S473]": 1, "AKT1 [T308]": 3, "TP53": 5}
    assert read(write(text), known=["AKT1", "TP53"]).loc["S1", "AKT1"] == 2
    raw = read_cohort({"x": write("gene,S1,S2\n2-Mar,1,2\n2-Mar,3,4\nTP53,5,6\n")})
    assert sorted(raw.views["x"].to_frame().loc["S1"]) == [1, 3, 5]
    assert "spreadsheet" in " ".join(raw.notes["x"])


def test_a_long_tables_columns_can_all_be_named(write, read):
    text = (
        "who;what;panel;plate;amount;error\nS1;IL6;a;1;1;0.1\nS1;IL6;b;1;3;0.2\nS2;IL6;a;2;5;0.3\n"
    )
    keys = {"id_column": "who", "values": "amount", "feature_column": "what"}
    with pytest.raises(UserError, match="S1 and IL6, and they are no replicates: panel tells"):
        read(write(text), **keys)
    assert read(write(text), **keys, ignore_columns=["panel"])["IL6"].tolist() == [2, 5]
    apart = read(write(text), **keys | {"feature_column": ["what", "panel"]})
    assert apart.loc["S1"].to_dict() == {"IL6 a": 1, "IL6 b": 3}
