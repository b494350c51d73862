import numpy as np
import pytest
from scipy.sparse import csr_array

from dlvpm_dist.maths import spectrum
from dlvpm_dist.maths.view_regression import Components


@pytest.mark.parametrize("width", [20, 700])
def test_components_found_in_blocks_are_those_of_the_residuals(width, monkeypatch):
    monkeypatch.setattr(spectrum, "_CELLS_AT_ONCE", 5000)
    random = np.random.default_rng(0)
    confounds, rows = random.normal(size=(90, 3)), random.random(90) < 0.8
    values = 50 + random.normal(size=(90, width)) + confounds @ random.normal(size=(3, width))
    design = np.column_stack([np.ones(90), confounds])[rows]
    residuals = values[rows] - design @ np.linalg.lstsq(design, values[rows])[0]
    _, sizes, axes = np.linalg.svd(residuals, full_matrices=False)
    ours = spectrum.Spectrum(spectrum.Residuals(values.astype(np.float32), rows, confounds))
    assert len(ours.squares) == min(width, rows.sum() - 4)
    found = ours.components(5)
    np.testing.assert_allclose(found.sds, sizes[:5] / rows.sum() ** 0.5, rtol=1e-4)
    np.testing.assert_allclose(np.abs(axes[:5] @ found.axes), np.eye(5), atol=1e-3)


@pytest.mark.parametrize("kind", [np.asarray, csr_array])
@pytest.mark.parametrize("shape", [(40, 300), (300, 40)])
def test_a_view_of_low_rank_is_rebuilt_from_its_components(kind, shape):
    random = np.random.default_rng(0)
    values = (1 + random.normal(size=(shape[0], 4)) @ random.normal(size=(4, shape[1]))).astype("f")
    components = Components.fit(kind(values), 0, 10)
    np.testing.assert_allclose(components.features(components.of(values)), values, atol=1e-3)
