import pandas as pd
import pytest

from dlvpm_dist.config.inputs import MatrixInput
from dlvpm_dist.errors import UserError
from dlvpm_dist.readers import read_cohort

TABLE = """patient,purity,grade,sex
P1,0.51,1,female
P2,0.72,2,male
P3,0.33,1,female
P4,0.91,2,male
P5,0.45,1,female
"""
COLUMNS = ["purity", "grade", "sex"]
TRAINED = ["purity", "grade", "sex = female", "sex = male"]


@pytest.mark.parametrize("keys", [{"columns": COLUMNS}, {"known": TRAINED}], ids=["fit", "apply"])
def test_headings_match_in_any_case(read, write, keys):
    shouted = TABLE.replace("patient,purity,grade,sex", "PATIENT,PURITY,GRADE,SEX")
    found = read(write(shouted, "shouted.csv"), **keys)
    assert set(found) == set(TRAINED)
    pd.testing.assert_frame_equal(found, read(write(TABLE), **keys))


@pytest.mark.parametrize("cell", ["#DIV/0!", "about 0.5"])
def test_a_word_does_not_turn_measurements_into_categories(read, write, cell):
    with pytest.raises(UserError, match=f"view.txt: .*'purity'.* P1 has '{cell}'"):
        read(write(TABLE.replace("0.51", cell)), columns=COLUMNS)


def test_a_word_among_codes_is_a_level_unless_the_model_took_numbers(read, write):
    path = write(TABLE.replace("0.45,1", "0.45,X"))
    raw = read_cohort({"view": MatrixInput(path=path, columns=["grade"])})
    assert set(raw.views["view"].features) == {"grade = 1", "grade = 2", "grade = X"}
    assert "Column 'grade' has text among numbers: X." in raw.notes["view"]
    with pytest.raises(UserError, match=r"'grade'.* P5 has 'X'"):
        read(path, known=TRAINED)


def test_a_new_cohorts_levels_take_the_models_spelling(read, write):
    found = read(write(TABLE.replace("female", "Female")), known=TRAINED)
    assert found["sex = female"].tolist() == [1, 0, 1, 0, 1]


def test_a_level_that_the_model_lacks_is_named(write):
    view = MatrixInput(path=write(TABLE.replace("female", "F")))
    notes = read_cohort({"view": view}, known_features={"view": TRAINED}).notes["view"]
    assert any("'sex'" in note and "no feature for F" in note for note in notes)


def test_a_code_for_missing_is_no_number(read, write):
    found = read(write(TABLE.replace("0.51", "-99")), columns=COLUMNS, missing=[-99])
    assert found["purity"].isna().tolist() == [True, False, False, False, False]


def test_a_sample_sheet_gives_the_patients(read, write):
    sheet = write("sample,patient\n" + "".join(f"S{n},P{n}\n" for n in range(1, 6)), "sheet.csv")
    by_sample = write(TABLE.replace("patient", "sample").replace("\nP", "\nS"), "samples.csv")
    found = read(by_sample, columns=COLUMNS, sample_sheet=sheet)
    pd.testing.assert_frame_equal(found, read(write(TABLE), columns=COLUMNS))
