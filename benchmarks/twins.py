"""DLVPM-Twins against its start and its comparators, and how well its workers are fed.

python benchmarks/twins.py [lung] [mnist] [widths] [feeding]

Each image is a patient. Every objective trains a small untrained network for the same steps on
half of them, and a logistic probe on the backbone's features is tested on the other half.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
import urllib.request
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path

import cv2
import large_cohorts
import numpy as np
import pandas as pd
import timm
import torch
from measuring import reference_data, run_parts, timed
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import nn

from dlvpm_dist.compute import Compute
from dlvpm_dist.config.backbones import BackboneSettings
from dlvpm_dist.config.histology import Twins
from dlvpm_dist.config.slides import Tiling
from dlvpm_dist.data.pieces import run_in_turn
from dlvpm_dist.models.backbone import Backbone, Embedder
from dlvpm_dist.slides.augment import augment_pairs
from dlvpm_dist.slides.images import decode_tiles
from dlvpm_dist.slides.patients import tile_cohort, with_tiles
from dlvpm_dist.slides.shards import read_tiles
from dlvpm_dist.slides.sources import SlideSource
from dlvpm_dist.slides.tile_schedule import TileSchedule
from dlvpm_dist.training.on_tiles import TileFeed
from dlvpm_dist.training.twins import TwinsPlan, fit_twins
from dlvpm_dist.training.worker import Worker

STEPS, BATCH, SEEDS = 600, 64, (0, 1)
# Barlow Twins does far better here with 128 outputs than with its usual thousands.
OBJECTIVES = [
    {"objective": "whitening"},
    {"objective": "barlow", "outputs": 128},
    {"objective": "vicreg", "outputs": 512},
]


def tiled(paths, out):
    sources = [SlideSource(name, str(path), ready_tiles=True) for name, path in paths.items()]
    return with_tiles(tile_cohort(sources, out, Tiling(), 0, run_in_turn))


@timm.models.register_model
def four_convolutions(*_, **__):
    """A network small enough to learn from nothing on a CPU."""
    layers = []
    for inputs, outputs in pairwise([3, 16, 32, 64, 96]):
        stride = 1 if outputs == 96 else 2
        layers += nn.Conv2d(inputs, outputs, 3, stride, 1), nn.GroupNorm(4, outputs), nn.ReLU()
    network = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())
    network.head_hidden_size = 96
    network.pretrained_cfg = {"input_size": (3, 32, 32), "mean": (0.5,) * 3, "std": (0.25,) * 3}
    return network


def probed(labels, patients, network, size, contenders, seeds=SEEDS):
    stored = read_tiles([patients[name][0] for name in labels.index], 20)
    tiles, accuracies = decode_tiles(stored["image"].to_pylist()), {}
    for seed in seeds:
        trains = labels.index.isin(labels.groupby(labels).sample(frac=0.5, random_state=seed).index)
        schedule = TileSchedule({p: patients[p] for p in labels.index[trains]}, 20, BATCH, seed)
        for keys in [None, *contenders]:
            torch.manual_seed(seed)
            settings = BackboneSettings(backbone=network, input_size=size)
            backbone = Backbone(settings, pretrained=False)
            if keys:
                twins = Twins(steps=STEPS, learning_rate=0.001, hidden=(512, 512), **keys)
                fit = fit_twins(TwinsPlan(backbone, twins, schedule), Worker(torch.device("cpu")))
                own = {k.removeprefix("backbone."): v for k, v in fit.weights.items()}
                backbone.load_state_dict({name: own[name] for name in backbone.state_dict()})
            features = Embedder(backbone)(tiles)
            probe = make_pipeline(StandardScaler(), LogisticRegression(max_iter=2000))
            probe.fit(features[trains], labels[trains])
            accuracy = probe.score(features[~trains], labels[~trains])
            accuracies.setdefault(name := str(keys or "the start"), []).append(accuracy)
            print(f"Seed {seed}, {name}: {accuracy:.3f}")
    print(pd.DataFrame(accuracies).mean().round(3).to_string())


def lung():
    folder = reference_data("tiles_lung_he")
    labels = pd.read_csv(folder / "labels.tsv", sep="\t", index_col="path")["label"]
    with tempfile.TemporaryDirectory() as scratch:
        patients = tiled({name: folder / name for name in labels.index}, scratch)
        for network in ("four_convolutions", "test_convnext"):
            print(network)
            probed(labels, patients, network, 64, OBJECTIVES[:1])


def mnist(contenders=OBJECTIVES, seeds=SEEDS):
    cohort = large_cohorts.mnist()
    halves = [half[:4000].to_numpy().reshape(-1, 28, 14) for half in cohort.views.values()]
    labels = cohort.labels[:4000].rename("{:04}".format)
    with tempfile.TemporaryDirectory() as scratch:
        paths = {name: f"{scratch}/{name}.png" for name in labels.index}
        for path, image in zip(paths.values(), np.concatenate(halves, axis=2), strict=True):
            cv2.imwrite(path, np.rint(255 * image).astype(np.uint8))
        probed(labels, tiled(paths, f"{scratch}/tiles"), "four_convolutions", 32, contenders, seeds)


def widths():
    """The paper's wide whitening with its dropout, where the default has 16 outputs and none."""
    mnist([{"outputs": 4096, "dropout": 0.2}])


def waiting(feed, steps, step_seconds, worker):
    """Take batches at a GPU's pace. Gives the seconds waited after the first, and the total."""
    batches, waited = feed.batches(range(steps), worker.reducer), 0
    next(batches)
    started = time.perf_counter()
    for _ in range(steps - 1):
        time.sleep(step_seconds)
        waited += timed(next, batches)[0]
    return waited, time.perf_counter() - started


def feeding(steps=480, port=8917):
    """Tiles of 64 patients in an object store that takes 20 ms over each request."""
    images = sorted(reference_data("tiles_lung_he").rglob("*.jp*g"))
    server = [sys.executable, "-m", "tests.cluster.gcs_server", str(port), "0.02"]
    with (
        tempfile.TemporaryDirectory() as scratch,
        subprocess.Popen(server, cwd=Path(__file__).parents[1]) as store,
    ):
        try:
            for number in range(64 * 64):
                (folder := Path(scratch, f"P{number // 64}")).mkdir(exist_ok=True)
                (folder / f"{number}.jpg").symlink_to(images[number % len(images)])
            bucket = f"gs://anonymous@bucket/tiles?endpoint_override=127.0.0.1:{port}&scheme=http"
            patients = tiled({path.name: path for path in Path(scratch).iterdir()}, bucket)
            # Arrow asks Google's store for the rest of a file, and hangs up once it has enough.
            # Of S3 it asks for exact ranges, so there the bytes can be counted.
            os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
            for records in patients.values():
                folder = records[0].folder.replace("gs://anonymous", "s3://key:secret")
                records[0] = replace(records[0], folder=f"{folder}&region=us-east-1")
            _feed_from(patients, steps, f"http://127.0.0.1:{port}/sent")
        finally:
            store.kill()


def _feed_from(patients, steps, counter):
    feed = TileFeed(TileSchedule(patients, 20, BATCH, 0), augment_pairs)
    some = read_tiles(patients["P0"], 20)["image"].to_pylist()
    used = steps * BATCH * np.mean([len(image) for image in some])
    # A step may be no quicker than one core can decode its tiles, or nothing could keep up.
    step = timed(augment_pairs, some, range(len(some)))[0] * BATCH / len(some)
    for workers in (0, 1):
        before = json.load(urllib.request.urlopen(counter))
        with Compute(workers, "cpu") as compute:
            work = partial(waiting, replace(feed, stream=compute.tile_stream), steps, step)
            waited, seconds = compute.train(work)
        read = json.load(urllib.request.urlopen(counter)) - before
        print(
            f"{workers} Ray workers, steps of {1000 * step:.0f} ms: waits {waited / seconds:.1%} "
            f"of the time, and reads {read / used:.2f} times the bytes that it uses"
        )


if __name__ == "__main__":
    run_parts(lung, mnist, widths, feeding)
