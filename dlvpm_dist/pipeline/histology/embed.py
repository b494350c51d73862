"""The embed stage: from each patient's tiles to one row of features."""

from dataclasses import replace
from functools import partial

import pandas as pd

from dlvpm_dist import formats, storage
from dlvpm_dist.compute import Compute
from dlvpm_dist.config.job import BaseJob
from dlvpm_dist.console.messages import now_doing, say
from dlvpm_dist.data.cohort import Cohort
from dlvpm_dist.errors import naming_view
from dlvpm_dist.pipeline.histology.pretrain import (
    WEIGHTS,
    pretrained_backbone,
    start_key,
    twins_stage,
)
from dlvpm_dist.pipeline.histology.split import TrainingTiles
from dlvpm_dist.pipeline.histology.tile import Slides, slides_fingerprint, tile_view
from dlvpm_dist.pipeline.prepare import Embedded
from dlvpm_dist.runs.fingerprints import file_fingerprint
from dlvpm_dist.runs.folder import Draft, RunFolder
from dlvpm_dist.runs.keys import Keys
from dlvpm_dist.slides.embedders import Embedders, Network
from dlvpm_dist.slides.embedding import MEANS, CohortEmbedding, average_ready_features, read_means
from dlvpm_dist.slides.patients import Patients, describe_tiling, list_slides, with_tiles
from dlvpm_dist.training.checkpoint import tensors_to_bytes


def embed(
    job: BaseJob,
    slides: Slides,
    training: TrainingTiles,
    folder: RunFolder,
    keys: Keys,
    compute: Compute,
) -> dict[str, Embedded]:
    now_doing("Embedding the tiles")
    embedded = {}
    for name, view in job.histology.items():
        with naming_view(name):
            if view.features:
                build = partial(_average_ready_features, job, name, compute)
                folder.ensure(f"embed/{name}", keys.views[name]["listed"], build)
            else:
                _embed_tiles(job, name, slides, training[name], folder, keys, compute)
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

    def build(draft: Draft) -> None:
        out = draft.location("features", view)
        if kind == "features":
            average_ready_features(list_slides(kind, location), out, compute.map)
        else:
            _embed_on(compute, embedders, with_tiles(records), out)

    if kind != "features":
        settings, seed = embedders.settings, embedders.seed
        records = tile_view(view, kind, location, settings, seed, folder.path, compute)
    with naming_view(view):
        key = file_fingerprint(embedder_folder), slides_fingerprint(kind, location)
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
    average_ready_features(sources := list_slides(*view.source), out, compute.map)
    own = draft.location("embedders", name)
    Embedders(folder=own, source="features", settings=view.embedding, seed=0, networks={}).save()
    notes = [f"Averaged the ready tile features of {len(sources):,} slides"]
    storage.write_json(storage.join(out, "account.json"), notes)


def _embed_tiles(
    job: BaseJob,
    name: str,
    slides: Slides,
    by_magnification: dict[int, Patients],
    folder: RunFolder,
    keys: Keys,
    compute: Compute,
) -> None:
    view, patients = job.histology[name], with_tiles(slides[name])
    training = {p: own for some in by_magnification.values() for p, own in some.items()}
    twins = {m: f"{twins_stage(name, m)}/{WEIGHTS}" for m in by_magnification if view.twins}

    def build(draft: Draft) -> None:
        say(f"Embedding the tiles of {name}")
        own, out = draft.location("embedders", name), draft.location("features", name)
        files = {m: f"x{m}.safetensors" if twins else WEIGHTS for m in by_magnification}
        for magnification, file in twins.items():
            weights = storage.read_bytes(folder.location(file))
            storage.write_bytes(storage.join(own, files[magnification]), weights)
        if not twins:
            weights = tensors_to_bytes(pretrained_backbone(view).state_dict(prefix="backbone."))
            storage.write_bytes(storage.join(own, WEIGHTS), weights)
        networks = {m: Network(file=file) for m, file in files.items()}
        kind, settings = view.source[0], view.embedding
        embedders = Embedders(
            folder=own, source=kind, settings=settings, seed=job.seed, networks=networks
        )
        # One choice of precision holds after an interruption, and for every later cohort.
        if not formats.has_manifest(own, "embedder"):
            if view.half_precision and compute.device == "cuda":
                judge = embedders.with_precision_for
                embedders = compute.submit(judge, training, "cuda", on_device=True)()
            embedders.save()
        _embed_on(compute, Embedders.load(own), patients, out)
        tiles = f"up to {view.tiles_per_patient}" if view.tiles_per_patient else "all"
        network = f"after Twins ({view.twins.objective})" if view.twins else "as pretrained"
        notes = describe_tiling(slides[name], view.magnifications)
        notes.append(f"Means of {tiles} tiles at each magnification, by {view.backbone} {network}")
        if unused := [f"x{m}" for m in view.magnifications if m not in by_magnification]:
            notes.append(f"Too few training patients have tiles at {', '.join(unused)} to use them")
        storage.write_json(storage.join(out, "account.json"), notes)

    key = start_key(job, keys, name, patients), sorted(training), view.embedding
    folder.ensure(f"embed/{name}", key, build, list(twins.values()))


def _embed_on(compute: Compute, embedders: Embedders, patients: Patients, out: str) -> None:
    work = CohortEmbedding(embedders, patients, out)
    for magnification, done in work.embed(compute.infer, compute.workers):
        now_doing(f"Embedding the tiles, now at x{magnification}: {done:.0%}")
    work.join_means()
