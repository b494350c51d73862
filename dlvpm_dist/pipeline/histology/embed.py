"""The embed stage: from each patient's tiles to one row of features."""

from dataclasses import replace
from functools import partial

import pandas as pd

from dlvpm_dist import storage
from dlvpm_dist.compute import Compute
from dlvpm_dist.config.histology import Source
from dlvpm_dist.config.job import BaseJob
from dlvpm_dist.console.messages import now_doing, say
from dlvpm_dist.data.cohort import Cohort
from dlvpm_dist.data.splits import Partition
from dlvpm_dist.errors import naming_view
from dlvpm_dist.pipeline.histology.backbones import CHOICE, choose_backbone, embed_patients
from dlvpm_dist.pipeline.histology.pretrain import start_key
from dlvpm_dist.pipeline.histology.split import TrainingTiles
from dlvpm_dist.pipeline.histology.tile import Slides, slides_fingerprint, tile_view
from dlvpm_dist.pipeline.prepare import Embedded
from dlvpm_dist.runs.fingerprints import file_fingerprint
from dlvpm_dist.runs.folder import Draft, RunFolder
from dlvpm_dist.runs.keys import Keys
from dlvpm_dist.slides.embedders import Embedders
from dlvpm_dist.slides.embedding import MEANS, average_ready_features, read_means
from dlvpm_dist.slides.patients import describe_tiling, list_slides, with_tiles
from dlvpm_dist.tracking.tracker import Tracker


def embed(
    job: BaseJob,
    slides: Slides,
    training: TrainingTiles,
    partition: Partition | None,
    folder: RunFolder,
    keys: Keys,
    compute: Compute,
    tracker: Tracker,
) -> dict[str, Embedded]:
    now_doing("Embedding the tiles")
    embedded = {}
    for name, view in job.histology.items():
        with naming_view(name):
            if view.features:
                build = partial(_average_ready_features, job, name, compute)
                folder.ensure(f"embed/{name}", keys.views[name]["listed"], build)
            else:
                assert partition
                choose_backbone(
                    job, name, training[name], partition, folder, keys, compute, tracker
                )
                _embed_tiles(job, name, slides, folder, keys, compute)
        means = read_means(folder.location(f"features/{name}/{MEANS}"))
        notes = storage.read_json(folder.location(f"features/{name}/account.json"))
        embedded[name] = Embedded(means, notes, folder.location(f"embedders/{name}"))
    return embedded


def embed_new_cohort(
    embedder_folder: str, view: str, location: str, folder: RunFolder, compute: Compute
) -> pd.DataFrame:
    """Give a new cohort's features, from slides or whatever else the view was trained on."""
    embedders = Embedders.load(embedder_folder)
    kind = embedders.source
    kind = "slides" if kind == "tiles" and not storage.is_folder(location) else kind
    source = Source(kind, location)

    def build(draft: Draft) -> None:
        out = draft.location("features", view)
        if kind == "features":
            average_ready_features(list_slides(source), out, compute.map)
        else:
            embed_patients(compute, embedders, with_tiles(records), out)

    if kind != "features":
        settings, seed = embedders.settings, embedders.seed
        records = tile_view(view, source, settings, seed, folder.path, compute)
    with naming_view(view):
        key = file_fingerprint(embedder_folder), slides_fingerprint(source)
        folder.ensure(f"apply.{view}", key, build)
    return read_means(folder.location(f"features/{view}/{MEANS}"))


def with_twins_layers(cohort: Cohort, job: BaseJob, embedded: dict[str, Embedded]) -> Cohort:
    """Give the cohort the layers that Twins trained, for the views' encoders to adopt."""
    layers = {
        name: Embedders.load(embedded[name].embedders).twins_layers(cohort.preprocessors[name])
        for name, view in job.histology.items()
        if view.pretraining
    }
    return replace(cohort, pretrained=layers)


def _average_ready_features(job: BaseJob, name: str, compute: Compute, draft: Draft) -> None:
    view, out = job.histology[name], draft.location("features", name)
    average_ready_features(sources := list_slides(view.source), out, compute.map)
    own = draft.location("embedders", name)
    Embedders(folder=own, source="features", settings=view.embedding, seed=0, networks={}).save()
    notes = [f"Averaged the ready tile features of {len(sources):,} slides"]
    storage.write_json(storage.join(out, "account.json"), notes)


def _embed_tiles(
    job: BaseJob, name: str, slides: Slides, folder: RunFolder, keys: Keys, compute: Compute
) -> None:
    view, patients = job.histology[name], with_tiles(slides[name])

    def build(draft: Draft) -> None:
        say(f"Embedding the tiles of {name}")
        embedders = Embedders.load(own := folder.location(f"embedders/{name}"))
        embed_patients(compute, embedders, patients, out := draft.location("features", name))
        choice = storage.read_json(storage.join(own, CHOICE))
        tiles = f"up to {view.tiles_per_patient}" if view.tiles_per_patient else "all"
        made = "The features of one tile" if view.spots else f"Means of {tiles} tiles"
        notes = describe_tiling(slides[name], view.magnifications)
        notes.append(f"{made} at each magnification, by {view.backbone} {choice['kept']}")
        if bits := ", ".join(f"{value:.2f} {entry}" for entry, value in choice["bits"].items()):
            notes.append(f"The backbone's bits in validation: {bits}")
        if unused := [f"x{m}" for m in view.magnifications if m not in embedders.networks]:
            notes.append(f"Too few training patients have tiles at {', '.join(unused)} to use them")
        storage.write_json(storage.join(out, "account.json"), notes)

    key = start_key(job, keys, name, patients)
    folder.ensure(f"embed/{name}", key, build, [f"embedders/{name}"])
