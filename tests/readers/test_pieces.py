"""Large inputs, made small by shrinking the size of a piece."""

import gzip
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import sparse

from dlvpm_dist.errors import UserError
from dlvpm_dist.readers import draft, read_cohort
from dlvpm_dist.readers.formats import table
from dlvpm_dist.readers.text import grid

ROWS_PER_PIECE = 20


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(draft, "PIECE_BYTES", 4 * 12 * ROWS_PER_PIECE)
    monkeypatch.setattr(table, "HELD_BYTES", 500)
    monkeypatch.setattr(grid, "CHUNK_BYTES", 300)


@pytest.fixture
def large():
    values = np.random.default_rng(0).integers(0, 5, (100, 12)).astype(np.float32)
    values[10, :9] = values[50] = np.nan
    samples = pd.Index([f"S{number}" for number in range(100)], name="patient")
    return pd.DataFrame(values, samples, [f"x_{number}" for number in range(12)])


def write_folder(frame, path):
    path.mkdir()
    frame[:15].to_parquet(path / "part-0.parquet")
    frame[15:].iloc[:, ::-1].to_parquet(path / "part-1.parquet", row_group_size=7)
    (path / "_SUCCESS").touch()


def write_lists(frame, path, **options):
    lists = [None if np.isnan(row).all() else row for row in frame.to_numpy()]
    pq.write_table(pa.table({"id": list(frame.index), "x": lists}), path, **options)


def h5ad(layout):
    def write(frame, path):
        anndata = pytest.importorskip("anndata")
        obs, var = frame[[]], pd.DataFrame(index=frame.columns)
        anndata.AnnData(layout(frame.to_numpy()), obs, var).write_h5ad(path)

    return write


WRITERS = {
    "text": lambda frame, path: frame.to_csv(path, lineterminator="\r\n"),
    "gzip": lambda frame, path: path.write_bytes(gzip.compress(frame.to_csv().encode())),
    "row groups": lambda frame, path: frame.to_parquet(path, row_group_size=9),
    "one row group": lambda frame, path: frame.to_parquet(path),
    "folder": write_folder,
    "lists": lambda frame, path: write_lists(frame, path, row_group_size=10),
    "lists in one row group": write_lists,
    "dense h5ad": h5ad(np.asarray),
    "csr h5ad": h5ad(sparse.csr_matrix),
}


@pytest.mark.parametrize("form", WRITERS)
def test_pieces_are_small_lazy_and_pickle(form, large, tmp_path, read_matrix, assert_same):
    path = tmp_path / "view"
    WRITERS[form](large, path)
    matrix = pickle.loads(pickle.dumps(read_matrix(path)))
    assert max(len(piece.samples) for piece in matrix.pieces) <= ROWS_PER_PIECE
    assert all(piece.read().dtype == np.float32 for piece in matrix.pieces[::-1])
    assert_same(matrix.to_frame(), large.drop("S50"))
    path.rename(tmp_path / "moved")
    with pytest.raises((UserError, FileNotFoundError)):
        matrix.pieces[-1].read()


def test_h5ad_stored_by_columns(large, tmp_path, read, assert_same):
    h5ad(sparse.csc_matrix)(large.fillna(0), tmp_path / "view")
    assert_same(read(tmp_path / "view"), large.fillna(0))


def test_large_table_with_samples_in_columns(large, write, read, assert_same):
    assert_same(read(write(large.T.rename_axis("gene").to_csv())), large.drop("S50"))


def test_repeats_are_averaged_across_pieces(large, write, read):
    found = read(write(large.rename({"S99": "S0"}).to_parquet(row_group_size=10)))
    np.testing.assert_array_equal(found.loc["S0"], large.loc[["S0", "S99"]].mean())
    assert len(found) == 98


@pytest.mark.parametrize(("cell", "message"), [("inf", "is infinite"), ("low", "holds 'low'")])
def test_bad_cell_far_down_is_named(cell, message, large, write, read):
    large = large.astype({"x_11": str})
    large.loc["S90", "x_11"] = cell
    for content in (large.to_csv(), large.to_parquet()):
        with pytest.raises(UserError, match=f"'S90'.*'x_11' {message}"):
            read(write(content))


def test_list_of_nan_is_never_scored_as_a_sample(large, write, read):
    path = write("")
    pq.write_table(pa.table({"id": list(large.index), "x": list(large.to_numpy())}), path)
    with pytest.raises(UserError, match="'S50' is NaN throughout"):
        read(path)


def test_sparse_object_stays_sparse():
    values = sparse.random(200, 12, 0.2, "csr", np.float32, random_state=0)
    matrix = read_cohort({"a": values}).views["a"]
    assert len(matrix.pieces) == 10
    np.testing.assert_array_equal(matrix.to_numpy(), values.toarray())
