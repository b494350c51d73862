import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy.ndimage import gaussian_filter
from scipy.spatial.distance import cdist

from dlvpm_dist.analysis.dutilleul import modified_t_test
from dlvpm_dist.analysis.spatial import bin_transcripts, spatial_association
from dlvpm_dist.errors import UserError
from dlvpm_dist.readers.formats.xenium import read_alignment, read_pixel_size, read_transcripts


def fields(rng, side, smoothing, count):
    noise = rng.normal(size=(side + 20, side + 20, count))
    smooth = gaussian_filter(noise, (smoothing, smoothing, 0))[10:-10, 10:-10]
    return pd.DataFrame(smooth.reshape(-1, count))


def grid(side):
    return np.indices((side, side)).reshape(2, -1).T


@pytest.mark.parametrize(
    ("file", "columns", "expected"),
    [
        ("wheat.tsv.gz", ["CE30", "CE90", "x", "y"], [0.567425, 23.186932, 0.002973324]),
        ("murray.tsv", ["As", "Pb", "xpos", "ypos"], [0.5892587, 154.061738, 5.79466e-16]),
    ],
)
def test_matches_spatialpack(reference_data, file, columns, expected):
    data = pd.read_csv(reference_data / "ref_spatial_ttest" / file, sep="\t")[columns]
    table = modified_t_test(data.iloc[:, :1], data.iloc[:, 1:2], data.iloc[:, 2:], classes=13)
    np.testing.assert_allclose(table[["r", "dof", "p"]].iloc[0], expected, rtol=2e-6)


def test_matches_the_definition_with_full_matrices():
    rng = np.random.default_rng(0)
    points = rng.random((600, 2))
    points[1] = points[0]
    values = pd.DataFrame(np.sin(5 * points @ [[1, 1], [0, 1]]) + rng.normal(size=(600, 2)))
    distance = cdist(points, points)
    klass = np.ceil(distance / distance.max() * 9).clip(1) * (1 - np.eye(600))
    centred = []
    for _, field in values.items():
        z = (field - field.mean()) / field.std(ddof=0)
        moran = np.array([np.outer(z, z)[klass == k].mean() for k in range(10)])
        centred.append(moran[klass.astype(int)] - moran[klass.astype(int)].mean(axis=0))
    size = 1 + np.trace(centred[0]) * np.trace(centred[1]) / np.sum(centred[0] * centred[1].T)
    assert modified_t_test(values[[0]], values[[1]], points, 9).dof[0] == pytest.approx(size - 2)


@pytest.mark.parametrize(("side", "smoothing"), [(30, 3), (64, 1)])
def test_holds_its_level_where_pearson_does_not(side, smoothing):
    rng = np.random.default_rng(1)
    x, y = fields(rng, side, smoothing, 60), fields(rng, side, smoothing, 60)
    table = modified_t_test(x, y, grid(side))
    assert (table.p < 0.05).mean() == pytest.approx(0.05, abs=0.015)
    assert (table.pearson_p < 0.05).mean() > 0.35


def test_memory_is_far_below_one_square_matrix():
    values = fields(np.random.default_rng(2), 70, 2, 2)
    tracemalloc.start()
    modified_t_test(values[[0]], values[[1]], grid(70))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4900**2 / 2


def test_binning_matches_a_search_of_every_tile_under_rotation():
    rng = np.random.default_rng(3)
    tiles = pd.DataFrame(rng.integers(70_000, 72_000, (50, 2)), columns=["x", "y"]).assign(
        extent=224
    )
    alignment = np.array([[0.011, 1.29, 808], [-1.29, 0.011, 99_000], [0, 0, 1]])
    pixels, genes = rng.uniform(69_500, 72_700, (5000, 2)), np.repeat(["B", "A"], 2500)
    x, y = (pixels @ alignment[:2, :2].T + alignment[:2, 2]).T * 0.2125
    transcripts = pd.DataFrame({"gene": genes, "x": x, "y": y})
    counts = bin_transcripts([transcripts[:999], transcripts[999:]], tiles, alignment, 0.2125)
    offset = pixels - tiles[["x", "y"]].to_numpy()[:, None]
    inside = ((offset >= 0) & (offset < 224)).all(axis=2)
    assert counts.to_dict("list") == {g: inside[:, genes == g].sum(axis=1).tolist() for g in "AB"}
    with pytest.raises(UserError, match="alignment matrix"):
        bin_transcripts([transcripts], tiles, np.eye(3), 0.2125)


def test_a_planted_gene_is_found_and_density_alone_is_not():
    rng = np.random.default_rng(4)
    dlvs = fields(rng, 30, 1.5, 2).set_axis(["dlv1", "dlv2"], axis=1) * 5
    tiles = pd.DataFrame(grid(30) * 224, columns=["x", "y"]).assign(extent=224).join(dlvs)
    density = np.exp(0.5 * dlvs.dlv2) * (tiles.x > 0)
    rates = {"ESR1": 20 * np.exp(0.3 * dlvs.dlv1), "ACTB": 500, "never": 0}
    counts = pd.DataFrame({gene: rng.poisson(density * rate) for gene, rate in rates.items()})
    table = spatial_association(tiles, counts, ["ESR1", "never"]).set_index(["gene", "dlv"])
    assert table.fdr["ESR1", "dlv1"] < 1e-6 and table.p["ESR1", "dlv2"] > 0.05
    assert table.p["never"].isna().all() and (table.tiles == 870).all()
    with pytest.raises(UserError, match="Did you mean 'ESR1'"):
        spatial_association(tiles, counts, ["ESR2"])


def test_transcripts_are_the_same_from_parquet_and_csv(tmp_path):
    table = pd.DataFrame(
        {"feature_name": ["ESR1", "BLANK_1", "NA", "ESR1"], "qv": [40, 40, 20, 19]}
    )
    table = table.assign(x_location=[1.0, 2, 3, 4], y_location=5.0)
    table.to_csv(tmp_path / "transcripts.csv.gz")
    table.assign(feature_name=table.feature_name.str.encode("ascii")).to_parquet(
        tmp_path / "t.parquet"
    )
    for location in (tmp_path, tmp_path / "t.parquet"):
        read = pd.concat(read_transcripts(str(location)))
        assert read.to_numpy().tolist() == [["ESR1", 1, 5], ["NA", 3, 5]]
    (tmp_path / "experiment.xenium").write_text('{"pixel_size": 0.5}')
    assert read_pixel_size(str(tmp_path / "t.parquet")) == 0.5
    table.drop(columns="qv").to_parquet(tmp_path / "t.parquet")
    with pytest.raises(UserError, match="not a whole Xenium"):
        list(read_transcripts(str(tmp_path / "t.parquet")))


def test_real_runs_keep_what_xenium_marks_as_good_genes(reference_data):
    for run in ("ovarian", "prostate"):
        folder = reference_data / "xenium" / run
        expected = pd.read_parquet(folder / "transcripts.parquet").query("is_gene and qv >= 20")
        assert pd.concat(read_transcripts(str(folder))).gene.tolist() == list(expected.feature_name)
    folder = reference_data / "xenium" / "mouse_brain_crop"
    assert pd.concat(read_transcripts(str(folder))).gene.iloc[0] == "Neurod6"


def test_alignment_files(tmp_path):
    file = tmp_path / "matrix.csv"
    file.write_text("\ufeff0,2,3\r\n-2,0,4\r\n0,0,1\r\n")
    assert read_alignment(str(file)).tolist() == [[0, 2, 3], [-2, 0, 4], [0, 0, 1]]
    for text in ("fixedX,fixedY\n1,2", "1,0,0\n0,1,0\n5,6,1", "1,1,0\n1,1,0\n0,0,1", ""):
        file.write_text(text)
        with pytest.raises(UserError, match="not an alignment matrix"):
            read_alignment(str(file))
