"""The examples in docs/examples.md run as they are written, and find what was simulated."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import timm
from matplotlib import pyplot
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier

from dlvpm_dist import UserError
from tests.histology import tiny_backbone

PAGE = (Path(__file__).parents[2] / "docs/examples.md").read_text()


def block(heading, language):
    return re.search(rf"## {heading}\n.*?```{language}\n(.*?)```", PAGE, re.S)[1]


def example(heading):
    exec(block(heading, "python"), names := {})
    pyplot.close("all")
    return names


def test_single_cells():
    names = example("Single cells")
    cells, protein = names["cells"], names["protein"]
    told = cross_val_score(KNeighborsClassifier(), cells.obsm["X_dlvpm"], cells.obs["cell_type"])
    assert told.mean() > 0.95
    measured = names["held_out"]["protein"][:, protein.columns].X.toarray()
    measured = pd.DataFrame(measured, names["held_out"].obs_names, protein.columns)
    assert np.log1p(protein).corrwith(np.log1p(measured)).mean() > 0.6


def test_spots(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    network = tiny_backbone().network  # It stands in for the download.
    monkeypatch.setattr(timm, "create_model", lambda *_, **__: network)
    Path("spots.yaml").write_text(block("Spots", "yaml"))
    names = example("Spots")
    assert pd.read_parquet("spot_run/summary/dlvs.parquet")["holds_up"].tolist() == [True, False]
    assert len(list(Path("spot_run/heatmaps").rglob("dlv1_map.png"))) == 4
    with pytest.raises(UserError, match="not empty"):
        names["simulate_sections"]("sections")


def test_external_validation():
    accuracy = example("External validation")["validation"]["accuracy"]
    own = accuracy.query("source == 'The model'").set_index("target")
    assert own.loc["subtype", "value"] > 0.8 and own.loc["death", "low"] > 0.5
    assert "Covariates alone" in set(accuracy["source"])
