"""10x matrices, zarr stores, segments, and archives."""

import gzip
import io
import zipfile

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import zarr
from scipy import sparse
from scipy.io import mmwrite

from dlvpm_dist.config.inputs import TableInput
from dlvpm_dist.errors import UserError
from dlvpm_dist.readers import read_cohort

CELLS = ["AAAC-1", "AAAG-1", "AATC-1"]
FEATURES = [
    ["ENSG00000091831", "ESR1", "Gene Expression"],
    ["ENSG00000141510", "TP53", "Gene Expression"],
    ["CD3", "CD3_TotalSeqB", "Antibody Capture"],
]
COUNTS = sparse.csc_array(np.array([[1, 0, 2], [0, 3, 0], [40, 50, 60]]))  # features by cells


def tenx_folder(folder, prefix=""):
    folder.mkdir(parents=True)
    mmwrite(matrix := io.BytesIO(), COUNTS)
    names = {"barcodes.tsv": "\n".join(CELLS), "features.tsv": "\n".join(map("\t".join, FEATURES))}
    for name, text in (names | {"matrix.mtx": matrix.getvalue().decode()}).items():
        (folder / f"{prefix}{name}.gz").write_bytes(gzip.compress(text.encode()))
    return folder


def tenx_hdf5(path):
    with h5py.File(path, "w") as file:
        parts = {name: getattr(COUNTS, name) for name in ("data", "indices", "indptr", "shape")}
        columns = zip(("id", "name", "feature_type"), np.array(FEATURES, "S").T, strict=True)
        parts |= {f"features/{name}": values for name, values in columns}
        file.create_group("matrix").update(parts | {"barcodes": np.array(CELLS, "S")})
    return path


def test_a_10x_matrix_gives_each_view_its_own_type_of_feature(tmp_path, read):
    tenx_folder(tmp_path / "outs/raw_feature_bc_matrix")
    for path in (
        tenx_folder(tmp_path / "outs/filtered_feature_bc_matrix").parent,
        tenx_folder(tmp_path / "geo", "GSM1_") / "GSM1_matrix.mtx.gz",
        tenx_hdf5(tmp_path / "matrix.h5"),
        tenx_hdf5(tmp_path / "geo/filtered_feature_bc_matrix.h5").parent,
    ):
        rna, protein = read_cohort({"rna": path, "protein": path}).views.values()
        assert rna.to_frame()["ESR1|ENSG00000091831"].to_dict() == dict(
            zip(CELLS, [1, 0, 2], strict=True)
        )
        assert protein.to_frame().to_dict("list") == {"CD3": [40, 50, 60]}
        assert sparse.issparse(rna.read())
        with pytest.raises(UserError, match=r"Antibody Capture, Gene Expression\. Name one"):
            read(path)


def test_a_10x_folder_that_lacks_a_part_is_refused(tmp_path, read):
    barcodes = tenx_folder(tmp_path / "a") / "barcodes.tsv.gz"
    barcodes.write_bytes(b"AAAC-1\n")
    with pytest.raises(UserError, match="3 cells, but names 3 features and 1 barcodes"):
        read(tmp_path / "a")
    barcodes.unlink()
    with pytest.raises(UserError, match=r"needs the file barcodes\.tsv"):
        read(tmp_path / "a")


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_matrix, sparse.csc_matrix])
@pytest.mark.parametrize("version", [2, 3])
def test_zarr_reads_as_h5ad_does(layout, version, frame, tmp_path, assert_same):
    obs = pd.DataFrame({"site": pd.Categorical(["a", "b"] * 4)}, frame.index)
    data = anndata.AnnData(layout(frame.to_numpy()), obs, pd.DataFrame(index=frame.columns))
    store = zarr.open_group(path := tmp_path / "cells.zarr", mode="w", zarr_format=version)
    anndata.io.write_elem(store, "/", data)
    raw = read_cohort({"x": path}, TableInput(path=str(path)))
    assert_same(raw.views["x"].to_frame(), frame)
    assert raw.clinical["site"].tolist() == ["a", "b"] * 4


@pytest.mark.parametrize(
    "header",
    [
        "ID\tchrom\tloc.start\tloc.end\tnum.mark\tseg.mean",
        "Sample\tChromosome\tStart\tEnd\tNum_Probes\tSegment_Mean",
    ],
)
def test_segments_become_their_mean_in_each_megabase(header, write, read):
    rows = [
        "A chr1 1 1250000 5 2",
        "A chr1 1250001 3000000 5 -2",
        "A chrX 1 10 5 1",
        "B 23 1 9 5 3",
    ]
    found = read(write("\n".join([header, *(row.replace(" ", "\t") for row in rows)])))
    assert found.loc["A"].to_dict() == {
        "chr1:0-1Mb": 2, "chr1:1-2Mb": -1, "chr1:2-3Mb": -2, "chrX:0-1Mb": 1
    }  # fmt: skip
    assert found.loc["B"].dropna().to_dict() == {"chrX:0-1Mb": 3}
    with pytest.raises(UserError, match="runs from 9 to 1"):
        read(write(f"{header}\nA\t1\t9\t1\t5\t2\n"))


def test_a_zip_is_read_whatever_its_members_path(frame, tmp_path, read, assert_same):
    with zipfile.ZipFile(path := tmp_path / "view.zip", "w") as archive:
        archive.writestr("./view.csv", frame.to_csv())
        archive.writestr("__MACOSX/._view.csv", "")
    assert_same(read(path), frame)


def test_a_vcf_is_refused_with_the_conversion(write, read):
    with pytest.raises(UserError, match=r"is a VCF file.*vcf2maf"):
        read(write("##fileformat=VCFv4.2\n#CHROM\tPOS\tID\tREF\tALT\n1\t10\trs1\tA\tG\n"))
