import bz2
import csv
import gzip
import io
import lzma
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from dlvpm_dist.errors import UserError


def zipped(content):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as file:
        file.writestr("view.csv", content)
    return archive.getvalue()


SAVED = {
    "commas": lambda f: f.to_csv(),
    "tabs": lambda f: f.to_csv(sep="\t"),
    "spaces": lambda f: f.to_csv(sep=" "),
    "decimal commas": lambda f: f.to_csv(sep=";", decimal=","),
    "thousands": lambda f: f.map("{:,.2f}".format).to_csv(),
    "all quoted": lambda f: f.to_csv(quoting=csv.QUOTE_ALL),
    "padded": lambda f: f.to_csv().replace(",", ", "),
    "windows": lambda f: "\ufeff" + f.to_csv(lineterminator="\r\n"),
    "old mac": lambda f: f.to_csv(lineterminator="\r"),
    "no last newline": lambda f: f.to_csv().strip(),
    "title": lambda f: 'Export,,,,,\n\n# 5" slides\n' + f.to_csv() + ",,,,,\n\n",
    "commented header": lambda f: "#" + f.to_csv(sep="\t"),
    "trailing separator": lambda f: f.to_csv().replace("\n", ",\n"),
    "total": lambda f: f.to_csv() + "Total,1,2,3,4,5\n",
    "minus sign": lambda f: f.to_csv().replace(",-", ",\u2212"),
    "R's short header": lambda f: f.to_csv(sep="\t", index_label=False),
    "row numbers": lambda f: f.reset_index().to_csv(),
    "IDs last": lambda f: f.reset_index().iloc[:, ::-1].to_csv(index=False),
    "remarks": lambda f: f.assign(remarks='checked, "twice"\nby hand').to_csv(),
    "gzip": lambda f: gzip.compress(f.to_csv().encode()),
    "bzip2": lambda f: bz2.compress(f.to_csv().encode()),
    "xz": lambda f: lzma.compress(f.to_csv().encode()),
    "zstd": lambda f: pa.compress(f.to_csv().encode(), "zstd", asbytes=True),
    "zip": lambda f: zipped(f.to_csv()),
    "parquet": lambda f: f.to_parquet(),
    "xena": lambda f: f.T.rename_axis("sample").to_csv(sep="\t"),
    "linkedomics": lambda f: f.T.rename_axis("attrib_name").to_csv(sep="\t"),
    "turned parquet": lambda f: f.T.rename_axis("gene").to_parquet(),
    "geo": lambda f: (
        '!Series_title\t"A"\n\n!series_matrix_table_begin\n'
        + f.T.rename_axis("ID_REF").to_csv(sep="\t", quoting=csv.QUOTE_NONNUMERIC)
        + "!series_matrix_table_end\n"
    ),
    "long": lambda f: f.reset_index().melt("patient", var_name="gene").to_csv(index=False),
    "long, any value": lambda f: f.stack().rename_axis(["sample", "gene"]).rename("tpm").to_csv(),
    "gct 1.2": lambda f: (
        "#1.2\n5\t8\n"
        + f.T.assign(Description=7)[["Description", *f.index]].rename_axis("Name").to_csv(sep="\t")
    ),
    "gct 1.3": lambda f: (
        "#1.3\n5\t8\t1\t1\n"
        + pd.concat([pd.DataFrame(50, ["age"], f.index), f.T])
        .assign(length=9)[["length", *f.index]]
        .rename_axis("id")
        .to_csv(sep="\t")
    ),
}


@pytest.mark.parametrize("form", SAVED)
def test_every_way_of_saving_gives_the_same_matrix(form, frame, write, read, assert_same):
    assert_same(read(write(SAVED[form](frame), "any.name")), frame)


def test_workbook_needs_a_sheet_only_when_several_hold_tables(frame, tmp_path, read, assert_same):
    path = tmp_path / "view.xlsx"
    with pd.ExcelWriter(path) as book:
        pd.Series(["Read me"]).to_excel(book, sheet_name="notes", index=False)
        frame.to_excel(book, sheet_name="rna", startrow=2, startcol=1)
    assert_same(read(path), frame)
    with pd.ExcelWriter(path, mode="a") as book:
        (frame + 1).to_excel(book, sheet_name="protein")
    with pytest.raises(UserError, match="`sheet: rna`"):
        read(path)
    assert_same(read(path, sheet="protein"), frame + 1)


def test_missing_cells_and_rows(write, read):
    found = read(write("patient,a,b,c\n007,NA,1,TRUE\n7,,n/a,[Not Available]\n08,2e1,-,+3\n"))
    assert list(found.index) == ["007", "08"]
    np.testing.assert_array_equal(found, [[np.nan, 1, 1], [20, np.nan, 3]])


def test_cbioportal_gene_without_a_symbol_takes_its_entrez_id(write, read):
    text = "Hugo_Symbol\tEntrez_Gene_Id\tS1\tS2\nESR1\t2099\t1\t2\n\t7157\t3\t4\n\t\t5\t6\n"
    assert read(write(text)).to_dict("list") == {"ESR1": [1, 2], "7157": [3, 4]}


def test_ensembl_ids_carry_their_symbols(write, read):
    found = read(write("gene_name,gene_id,S1,S2\nESR1,ENSG00000091831.24,1,2\n"))
    assert found.to_dict("list") == {"ESR1|ENSG00000091831.24": [1, 2]}


def test_comma_that_could_be_either_mark_needs_the_key(write, read):
    path = write("patient;a;b\nP1;1,234;5\nP2;2,500;6\n")
    with pytest.raises(UserError, match="decimals or thousands"):
        read(path)
    assert read(path, decimal=".")["a"].tolist() == [1234, 2500]
    assert read(path, decimal=",")["a"].tolist() == pytest.approx([1.234, 2.5])


def test_text_is_excused_only_where_it_is_not_needed(write, read):
    path = write("patient,esr1,tp53_mut,stage\nP1,1,0,II\nP2,2,R175H,I\n")
    assert read(path, known=["ESR1_2099"]).to_dict("list") == {"esr1": [1, 2]}
    assert read(path, ignore_columns=["*_mut"]).to_dict("list") == {"esr1": [1, 2]}
    for known in (None, ["ESR1", "TP53_mut"]):
        with pytest.raises(UserError, match="row 'P2', column 'tp53_mut' holds 'R175H'"):
            read(path, known=known)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("patient,a,b\n", "the view is empty"),
        ("patient,a,b\nP1,,\nP2,NA,NA\n", "the view is empty"),
        ("patient,a,b\nP1,1,2\nP2,3,4\nP3,5", "starts 'P3' has 2 cell.*truncated"),
        ("patient,a,b\nP1,1,2\nP2,3,4,5\nP3,5,6\nP4,1,1\n", "starts 'P2' has 4 cell"),
        ('patient,a,b\nP1,1,2\n"P2,3,4\n', "not closed"),
        (gzip.compress(b"patient,a\n" + b"P1,1\n" * 99)[:-12], "truncated"),
        (pd.DataFrame({"a": [1]}).to_parquet()[:-9], "truncated"),
        (b"\x89HDF\r\n\x1a\n", "truncated"),
        ("#1.2\n3\t2\nName\tDescription\tS1\tS2\nESR1\tx\t1\t2\n", "promises 3 rows"),
        ("patient,a,b\nP1,1,2\nP2,3,<0.1\n", "row 'P2', column 'b' holds '<0.1'"),
        ("patient,a,b\nP1,1,2 mg\nP2,3,4 mg\n", "holds '2 mg'"),
        ("patient,a,b\nP1,1,2\nP2,-Inf,4\n", "sample 'P2', feature 'a' is infinite"),
        ("patient,a,b\nP1,1,2\nP2,3,1e39\n", "sample 'P2', feature 'b' is infinite"),
        ("patient,a,b\nP1,1,2\n,3,4\n", "after 'P1' has values but no ID"),
        ("patient,assay,level\nP1,a,1\nP1,b,2\n", "'assay' tells them apart"),
        ("patient,gene,tpm,fpkm\nP1,a,1,2\n", "`values` can name"),
        ("patient,sex,stage\nP1,F,II\n", "most columns hold text"),
        ("P1,0.5,0.25\nP2,1.5,2.5\n", "no header"),
        ("a,b\n0.5,0.25\n1.5,2.5\n", "no column of IDs"),
        (pd.DataFrame({"a": [0.5]}).to_parquet(), "no column of text"),
        ("Hybridization REF\tS1\tS1\ngene_id\traw\tscaled\nA\t1\t2\n", "several kinds of column"),
        ("patient,a\nPé,1\n".encode("cp1252"), "not UTF-8"),
        ("version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "bytes",
)
def test_bad_file_is_named_with_the_cause(content, message, write, read):
    with pytest.raises(UserError, match=f"view.txt.*{message}"):
        read(write(content))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"format": "tabel"}, "Did you mean 'table'"),
        ({"id_column": "patent"}, "Did you mean 'patient'"),
        ({"modality": "rna"}, "`modality` has no meaning"),
        ({"format": "parquet"}, "cannot be read"),
        ({"format": "maf"}, "no column Hugo_Symbol"),
    ],
)
def test_wrong_key_is_refused(keys, message, frame, write, read):
    with pytest.raises(UserError, match=message):
        read(write(frame.to_csv()), **keys)


def test_folder_of_tables_is_not_read_as_its_first_file(frame, write, tmp_path, read):
    write(frame.to_csv(), "a.csv"), write(frame.to_csv(), "b.csv")
    with pytest.raises(UserError, match="is a folder"):
        read(tmp_path)
