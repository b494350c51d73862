"""DLVPM-Twins against its start and its comparators, and on one worker against two.

    python benchmarks/twins.py probe FOLDER     # with labels.tsv: path and label of each tile
    python benchmarks/twins.py workers FOLDER

`probe` treats each tile as a patient. For each seed it holds out a share of the tiles, trains every
objective on the rest from one start with one budget, and probes the representation layer and the
backbone's features.
"""

import argparse
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from dlvpm_dist.analysis.probe import probe
from dlvpm_dist.config.histology import DEFAULT_BACKBONE, TWINS_OBJECTIVES, Twins
from dlvpm_dist.config.slides import Tiling
from dlvpm_dist.data.pieces import run_in_turn
from dlvpm_dist.models.backbone import Backbone, Embedder
from dlvpm_dist.slides.images import decode_tiles
from dlvpm_dist.slides.patients import tile_cohort, with_tiles
from dlvpm_dist.slides.shards import read_tiles
from dlvpm_dist.slides.sources import SlideSource
from dlvpm_dist.training.twins import TwinsPlan, fit_twins
from dlvpm_dist.training.twins_feed import TileFeed
from dlvpm_dist.training.worker import Worker

HERE = Worker(torch.device("cpu"))


def load(folder, scratch):
    labels = pd.read_csv(folder / "labels.tsv", sep="\t", index_col="path")["label"]
    sources = [SlideSource(name, str(folder / name), ready_tiles=True) for name in labels.index]
    return labels, with_tiles(tile_cohort(sources, scratch, Tiling(), 0, run_in_turn))


def effective_rank(values):
    """The exponential of the entropy of the singular values. A collapse takes it towards 1."""
    singular = np.linalg.svd(values - values.mean(0), compute_uv=False)
    shares = singular[singular > 0] / singular.sum()
    return float(np.exp(-(shares * np.log(shares)).sum()))


def compare_objectives(options, labels, patients):
    stored = read_tiles([patients[name][0] for name in labels.index], 20)
    tiles, rows = decode_tiles(stored["image"].to_pylist()), []
    for seed in options.seeds:
        torch.manual_seed(seed)
        backbone = Backbone(
            options.backbone, pretrained=not options.untrained, input_size=options.input_size
        )
        train = labels.groupby(labels).sample(frac=1 - options.test, random_state=seed).index
        feed = TileFeed({name: patients[name] for name in train}, 20, options.batch_size, seed)
        for method in options.methods:
            trained = {} if method == "start" else {"objective": method}
            settings = Twins(epochs=options.epochs, learning_rate=options.learning_rate, **trained)
            plan, began = TwinsPlan(backbone, settings, feed), time.process_time()
            network = plan.network(HERE)
            if trained:
                network.load_state_dict(fit_twins(plan, HERE).weights, strict=False)
            seconds = time.process_time() - began
            features = torch.from_numpy(Embedder(network.backbone)(tiles))
            layers = network.representation(features).relu().detach(), features
            values = [pd.DataFrame(layer, labels.index) for layer in layers]
            results = [probe(layer, labels, train, seed=seed).iloc[0] for layer in values]
            accuracies = [result["balanced_accuracy"] for result in results]
            rank = effective_rank(values[0].drop(train).to_numpy())
            rows.append((method, seed, *accuracies, results[0]["auc"], rank, seconds))
            print(*rows[-1], flush=True)
    columns = ["method", "seed", "accuracy", "of backbone", "auc", "rank", "seconds"]
    table = pd.DataFrame(rows, columns=columns)
    summary = table.drop(columns="seed").groupby("method", sort=False).agg(["mean", "std"])
    print(summary.round(3).to_string())


def compare_workers(options, labels, patients):
    from dlvpm_dist.compute import Compute
    from dlvpm_dist.runtime.cluster import ray_cluster
    from dlvpm_dist.runtime.data import stream_tables

    chosen = {name: patients[name] for name in labels.index[: options.batch_size]}
    plan = TwinsPlan(
        Backbone(options.backbone, input_size=options.input_size),
        Twins(epochs=options.epochs),
        TileFeed(chosen, 20, options.batch_size, 0),
        stream_tables,
    )
    rates = {}
    # Started for as many workers as cores, Ray gives each worker one thread.
    with ray_cluster():
        for workers in (1, 2):
            with Compute(workers, "cpu") as compute:
                history = compute.train(partial(fit_twins, plan), lambda record: None).history
            rates[workers] = np.median([record["patients_per_second"] for record in history[1:]])
            losses = ", ".join(f"{record['loss']:.5f}" for record in history)
            print(f"{workers} worker(s): {rates[workers]:.2f} pairs a second; losses {losses}")
    print(f"Two workers are {rates[2] / rates[1]:.2f} times as fast as one.")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    commands = parser.add_subparsers(required=True)
    quality, speed = commands.add_parser("probe"), commands.add_parser("workers")
    for command in (quality, speed):
        command.add_argument("folder", type=Path)
        command.add_argument("--backbone", default=DEFAULT_BACKBONE)
        command.add_argument("--input-size", type=int)
        command.add_argument("--batch-size", type=int, default=64)
        command.add_argument("--epochs", type=int)
    quality.add_argument("--learning-rate", type=float, default=Twins().learning_rate)
    quality.add_argument("--untrained", action="store_true", help="Start at random weights.")
    quality.add_argument("--test", type=float, default=0.5)
    quality.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    quality.add_argument("--methods", nargs="+", default=["start", *TWINS_OBJECTIVES])
    quality.set_defaults(run=compare_objectives, input_size=64, epochs=8)
    speed.set_defaults(run=compare_workers, batch_size=128, epochs=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        options.run(options, *load(options.folder.resolve(), scratch))


if __name__ == "__main__":
    main()
