import numpy as np
import pandas as pd
import pytest

from dlvpm_dist.config.inputs import TableInput
from dlvpm_dist.errors import UserError
from dlvpm_dist.readers import read_cells, read_ids, read_table

EXPECTED = pd.DataFrame(
    {"age": ["61", np.nan, "48.5"], "site": ["01", "02", "01"], "er": ["-", "+", np.nan]},
    ["P-1", "P-2", "P-3"],
)
SAVED = {
    "plain": "case,age,site,er\nP-1,61,01,-\nP-2,NA,02,+\nP-3,48.5,01,\n",
    "german": "case;age;site;er\nP-1;61,0;01;-\nP-2;;02;+\nP-3;48,5;01;#N/A\n",
    "R": '"","case","age","site","er"\n"1","P.1",61,"01","-"\n"2","P.2",NA,"02","+"\n'
    '"3","P.3",48.5,"01",NA\n',
    "cbioportal": "#Age\tSite\tER\tID\r#1\t1\t1\t1\rage\tsite\ter\tPATIENT_ID\r61.0\t01\t-\tP-1\r"
    "[Not Available]\t02\t+\tP-2\r48.5\t01\t\tP-3",
    "linkedomics": "attrib_name\tP.1\tP.2\tP.3\nage\t61\tNA\t48.5\nsite\t01\t02\t01\n"
    "er\t-\t+\tNA\n",
    "turned": "what,P-1,P-2,P-3\nage,61,NA,48.5\nsite,01,02,01\ner,-,+,NA\n",
    "repeated rows": "case,age,site,er\nP-1,61,01,\nP-2,50,02,+\nP-1,,01,-\nP-2,51,02,+\n"
    "P-3,48.5,01,\n",
    "parquet": EXPECTED.astype({"age": float}).to_parquet(),
}


@pytest.mark.parametrize("form", SAVED)
def test_every_way_of_saving_gives_the_same_table(form, write, assert_same):
    assert_same(read_table(TableInput(path=write(SAVED[form])), EXPECTED.index), EXPECTED)


def test_dataframe_has_its_ids_in_the_index_or_a_column(assert_same):
    typed = EXPECTED.astype({"age": "Float64", "site": "category"})
    assert_same(read_table(typed), EXPECTED)
    assert_same(read_table(typed.reset_index(names="case"), ["P-2"]), EXPECTED)


def test_id_column_is_the_one_that_matches_the_cohort(write):
    source = TableInput(path=write("accession,title,age\nG1,F1,50\nG2,F2,60\n"))
    assert list(read_table(source).index) == ["G1", "G2"]
    assert read_table(source, ["F2"]).loc["F2"].tolist() == ["G2", "60"]
    with pytest.raises(UserError, match="shares no sample ID"):
        read_table(source, ["H1"])


def test_row_numbers_are_not_taken_for_numeric_ids(write):
    frame = pd.DataFrame({"patient": [2, 3, 4], "age": [50, 60, 70]})
    for source in (frame, TableInput(path=write(frame.to_csv()))):
        assert read_table(source, ["1", "2"]).loc["2", "age"] == "50"


def test_one_spelling_for_each_level(write):
    rows = "id,er,allele\na,Negative,AA\nb,negative.,Aa\nc,Negative,aa\nd,None,AA\n"
    assert read_table(TableInput(path=write(rows))).to_dict("list") == {
        "er": ["Negative", "Negative", "Negative", "None"],
        "allele": ["AA", "Aa", "aa", "AA"],
    }


def test_cells_have_no_index_logic(write):
    cells = read_cells(write('sample,path,mpp\n01,"a,b.svs",\n01,c.svs,0.50\n'))
    assert cells.fillna("?").to_numpy().tolist() == [
        ["01", "a,b.svs", "?"],
        ["01", "c.svs", "0.50"],
    ]


def test_id_list_matches_barcodes_and_keeps_strangers(write):
    path = write("\ufeffsample\r\nTCGA.AA.0001.01A\r\n\r\n007 \r\nTCGA-AA-0001\r\n")
    assert read_ids(path, ["TCGA-AA-0001", "7"]) == ["TCGA-AA-0001", "007"]
    with pytest.raises(UserError, match="lists no IDs"):
        read_ids(write("\n"), ["a"])
