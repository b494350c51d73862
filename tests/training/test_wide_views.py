import numpy as np
import pandas as pd

from dlvpm_dist import DLVPM, load
from dlvpm_dist.examples.simulation import Simulation


def test_a_very_wide_view_is_saved_compactly_and_scores_exactly_as_before(tmp_path):
    cohort = Simulation(90, 110_000, views=1, factors=2)
    noise = np.random.default_rng(0).normal(0, 0.1, (90, 2))
    views = {"rna": cohort.tables()["rna"], "truth": cohort.truth + noise}
    training, test = ({n: t[rows] for n, t in views.items()} for rows in (slice(70), slice(70, 90)))
    model = DLVPM(2).fit(training)
    assert model.score(test) > 0.9
    model.save(tmp_path / "model")
    sizes = (file.stat().st_size for file in (tmp_path / "model").glob("*.safetensors"))
    assert sum(sizes) < 230 * 110_000
    ours, loaded = (each.transform(test)["rna"] for each in (model, load(tmp_path / "model")))
    pd.testing.assert_frame_equal(ours, loaded, check_exact=True)
