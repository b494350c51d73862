"""Sweeps: the paper's 12-point grid on the breast cohort beside deep-lvpm, and halving on pancan.

python benchmarks/sweep.py [grid] [halving]

In the grid, both use the paper's attention encoders and penalties. Our time is the whole command,
with Ray's start, MLflow and the refit. The peer's is its trials alone, timed over a
few epochs and scaled.
"""

import json
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import yaml
from deep_lvpm import regularizers
from measuring import dlvpm, reference_data, run_parts, timed
from peer import HEADS, peer_model
from torch import nn

from dlvpm_dist.config.presets import PAPER_GRID
from dlvpm_dist.models.encoders.attention import AttentionEncoder

VIEWS = ("rna", "methylation", "mirna")
EPOCHS, EPOCHS_TIMED = 300, 4


def peer_seconds(files):
    tables = [pd.read_csv(file, sep="\t", index_col=0) for file in files]
    inner = round(0.8 * 0.8 * len(tables[0]))
    views = [((t - t.mean()) / t.std()).to_numpy(np.float32)[:inner] for t in tables]

    def trial(batch_size, head):
        encoders = [AttentionEncoder(view.shape[1], 5) for view in views]
        for encoder in encoders:
            # The peer adds the last layer itself, and gets torch's own dropout.
            encoder.dropout, encoder.projection = nn.Dropout(0.5), nn.Identity()
            weights = [p for p in encoder.parameters() if p.dim() > 1]
            encoder.regularization_loss = partial(regularizers.penalty, weights, (0.01, 0.01))
        model = peer_model(
            encoders, 1 - np.eye(len(views), dtype="float32"), inner, head, 0.01, 0.001
        )
        model.fit(views, batch_size=batch_size, epochs=1, verbose=False)
        seconds = timed(
            model.fit, views, batch_size=batch_size, epochs=EPOCHS_TIMED, verbose=False
        )[0]
        return seconds * EPOCHS / EPOCHS_TIMED

    rates = len(PAPER_GRID["learning_rate"])
    return min(
        rates * sum(trial(size, head) for size in PAPER_GRID["batch_size"]) for head in HEADS
    )


def grid():
    files = [reference_data("tcga_brca_769", f"{view}.tsv.gz") for view in VIEWS]
    views = {
        view: {"path": str(file), "top_variance": 1}
        for view, file in zip(VIEWS, files, strict=True)
    }
    theirs = peer_seconds(files)
    print(f"deep-lvpm, with its faster head: {theirs:.0f} s")
    with tempfile.TemporaryDirectory() as folder:
        (job := Path(folder, "job.yaml")).write_text(
            yaml.safe_dump({"views": views, "preset": "paper"})
        )
        for asha in (False, True):
            out = Path(folder, f"asha {asha}")
            seconds = dlvpm("tune", job, "--out", out, "--workers", 1, f"--set=tune.asha={asha}")
            score = json.loads((out / "metrics.json").read_text())["test"]["score"]
            name = "Ours with ASHA" if asha else "Ours"
            print(f"{name}: {seconds:.0f} s, {theirs / seconds:.1f}x; test score {score:.4f}")


def halving():
    """Twenty-seven trials of the default encoder, its defaults among them, as commands on Ray."""
    views = {v: str(reference_data("tcga_pancan", f"{v}.tsv.gz")) for v in ("mirna", "protein")}
    plain = {"views": views, "model": {"n_dlvs": 10}, "mlflow": False}
    space = {
        "learning_rate": [0.0003, 0.001, 0.003],
        "input_noise": [None, 0.1, 0.4],
        "dropout": [None, 0.1, 0.3],
    }
    halved = plain | {"tune": space | {"asha": True}}
    jobs = {"Full": plain | {"tune": space}, "Halved": halved}
    for name, keys in jobs.items():
        with tempfile.TemporaryDirectory() as folder:
            (job := Path(folder, "job.yaml")).write_text(yaml.safe_dump(keys))
            seconds = dlvpm("train", job, "--out", (out := Path(folder, "run")), "--workers", 1)
            bits = json.loads((out / "metrics.json").read_text())["test"]["bits"]
            best = json.loads((out / "tuning/trials.json").read_text())["best"]
        print(f"{name}: {seconds:.0f} s; {best} has {bits:.2f} bits in test samples")


if __name__ == "__main__":
    run_parts(grid, halving)
