import pandas as pd
import pytest
from scipy import sparse

from dlvpm_dist.config.inputs import MatrixInput, TableInput
from dlvpm_dist.errors import UserError
from dlvpm_dist.readers import read_cohort

anndata = pytest.importorskip("anndata")
mudata = pytest.importorskip("mudata")
pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::UserWarning")


def test_layers_raw_and_embeddings(frame, tmp_path, read, assert_same):
    data = anndata.AnnData(frame)
    data.raw = data
    data = data[:, :2].copy()
    data.layers["counts"] = sparse.csr_matrix(2 * data.X)
    data.obsm["X_pca"] = 3 * data.X
    data.write_h5ad(path := tmp_path / "cells.h5ad")
    assert_same(read(path, values="raw"), frame)
    assert_same(read(path, values="counts"), 2 * frame.iloc[:, :2])
    assert read(path, values="X_pca")["X_pca_1"].tolist() == (3 * frame["TP53"]).tolist()
    with pytest.raises(UserError, match="Did you mean 'counts'"):
        read(path, values="count")


def test_mudata_reads_alike_as_an_object_and_a_file(frame, tmp_path, assert_same):
    rna, protein = frame.iloc[:6, :3], frame.iloc[:1:-1, 3:]
    data = mudata.MuData({"rna": anndata.AnnData(rna), "protein": anndata.AnnData(protein)})
    data.obs["site"] = pd.Categorical(["01", "02", None, "01"] * 2)
    data.obs["age"] = pd.array([50, None] * 4, "Int64")
    data.write(path := str(tmp_path / "cohort.h5mu"))
    views = {"rna": MatrixInput(path=path), "other": MatrixInput(path=path, modality="protein")}
    held, saved = read_cohort(data), read_cohort(views, TableInput(path=path))
    for cohort in (held, saved):
        for matrix, expected in zip(cohort.views.values(), (rna, protein), strict=True):
            assert_same(matrix.to_frame(), expected)
    assert_same(held.clinical, saved.clinical)
    assert held.clinical.iloc[0].tolist() == ["01", "50"]
    with pytest.raises(UserError, match="Set `modality`"):
        read_cohort({"other": MatrixInput(path=path)})


def test_repeated_cell_barcodes_are_not_averaged(frame):
    with pytest.raises(UserError, match="obs_names_make_unique"):
        read_cohort({"a": anndata.AnnData(frame.rename({"P01": "P00"}))})
