"""Large inputs: streaming, preparation and sparse scoring.

python benchmarks/cohorts.py [streaming] [waiting] [wide] [sparse]
"""

import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from anndata import AnnData
from measuring import dlvpm, run_parts, timed, watched_dlvpm
from scipy import sparse as sp
from sklearn.preprocessing import QuantileTransformer

from dlvpm_dist import DLVPM
from dlvpm_dist.config.job import FitSettings
from dlvpm_dist.data.splits import Partition
from dlvpm_dist.examples.simulation import Simulation
from dlvpm_dist.examples.writing import write_tsv
from dlvpm_dist.pipeline.prepare import prepare_partition
from dlvpm_dist.readers import read_cohort


def streaming():
    """Two views of 1,000 features, in files that are sorted by site. Both sizes get two epochs."""
    for samples in (30_000, 300_000):
        with tempfile.TemporaryDirectory() as folder:
            job = Simulation(samples, 1000, views=2, noise=8, nonlinear=True).write(f"{folder}/in")

            def train(streams, workers, *keys, job=job, folder=folder):
                out = Path(tempfile.mkdtemp(dir=folder))
                changes = [
                    f"--set={key}" for key in (f"cohort.streaming={streams}", "mlflow=false", *keys)
                ]
                seconds, peaks = watched_dlvpm(
                    "train", job, "--out", out, "--workers", workers, *changes
                )
                return (
                    seconds,
                    peaks,
                    json.loads((out / "metrics.json").read_text())["test"]["score"],
                )

            seconds, peaks, score = train(True, 2, "train.epochs=2")
            memory = ", ".join(f"{name} {gb:.2f} GB" for name, gb in peaks.items() if gb > 0.4)
            print(
                f"{samples:,} streamed on two workers: {seconds:.0f} s, score {score:.4f}; {memory}"
            )
            if samples == 30_000:
                streamed, held = (train(streams, 0)[2] for streams in (True, False))
                print(f"With default epochs: streamed {streamed:.4f}, held {held:.4f}")


def waiting():
    """The share of each epoch that a worker waits for rows, when it streams them all every time."""
    keys = "cohort.streaming=true", "model.encoder=mlp", "train.epochs=4", "mlflow=false"
    with tempfile.TemporaryDirectory() as folder:
        job = Simulation(30_000, 1000, views=2, noise=8, nonlinear=True).write(f"{folder}/in")
        for workers in (0, 2):
            out = Path(folder, str(workers))
            dlvpm("train", job, "--out", out, "--workers", workers, *(f"--set={k}" for k in keys))
            epochs = pd.read_json(out / "history.json").dropna(subset="seconds")
            later = epochs[epochs["epoch"] > 1]
            shares = (
                part["data_seconds"].sum() / part["seconds"].sum() for part in (epochs, later)
            )
            print(
                "{} workers wait {:.0%} in all, {:.0%} after first epochs".format(workers, *shares)
            )


def wide():
    """From a TSV file of 1,000 x 60,000 to normal scores, fitted on four fifths of the patients."""
    tables = Simulation(1000, 60_000, views=1).tables()
    rna, patients = tables["rna"], list(tables["rna"].index)
    settings = FitSettings(views={"rna": {}, "other": {}})

    def ours(file):
        raw = read_cohort({"rna": file, "other": rna.iloc[:, :10]})
        prepare_partition(raw, Partition(patients[:800], patients[800:]), settings)

    def theirs(file, turned):
        table = pd.read_csv(file, sep="\t", index_col=0)
        values = (table.T if turned else table).to_numpy()
        QuantileTransformer(n_quantiles=800, output_distribution="normal").fit(
            values[:800]
        ).transform(values)

    with tempfile.TemporaryDirectory() as folder:
        for turned in (False, True):
            write_tsv(file := f"{folder}/rna.tsv", rna.T if turned else rna)
            fast, slow = timed(ours, file)[0], timed(theirs, file, turned)[0]
            print(
                f"Preparing, samples in {'columns' if turned else 'rows'}: ours {fast:.1f} s; "
                f"pandas and QuantileTransformer {slow:.1f} s; {slow / fast:.1f}x"
            )


def sparse():
    """100,000 cells x 20,000 genes, 5% of them counted, scored by a model of all those genes."""
    views = Simulation(300, 20_000, views=2).tables()
    random = np.random.default_rng(0)
    blocks = (random.random((2000, 20_000), np.float32) * 100 - 95 for _ in range(50))
    counts = sp.vstack([sp.csr_matrix(np.ceil(block.clip(0))) for block in blocks])
    with tempfile.TemporaryDirectory() as folder:
        DLVPM(n_dlvs=3, epochs=1).fit(views).save(f"{folder}/model")
        AnnData(counts, var=pd.DataFrame(index=views["rna"].columns)).write_h5ad(f"{folder}/x.h5ad")
        view = f"rna={folder}/x.h5ad"
        seconds, peaks = watched_dlvpm(
            "apply", f"{folder}/model", "--view", view, "--out", f"{folder}/out"
        )
    print(f"Scoring a sparse h5ad: {seconds:.0f} s, at most {peaks['driver']:.2f} GB")


if __name__ == "__main__":
    run_parts(streaming, waiting, wide, sparse)
