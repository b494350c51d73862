"""The embed stage: from each patient's tiles to one row of features."""

from functools import partial
from typing import TYPE_CHECKING

from dlvpm_dist import formats, storage
from dlvpm_dist.data.matrix import Matrix
from dlvpm_dist.errors import naming_view
from dlvpm_dist.training.checkpoint import tensors_to_bytes
from dlvpm_dist.training.worker import Worker
from dlvpm_dist.workflows.compute import Compute
from dlvpm_dist.workflows.fingerprints import fingerprint
from dlvpm_dist.workflows.histology_inputs import embedder_folder, features_folder, tiles_folder
from dlvpm_dist.workflows.pretrain import WEIGHTS, pretrained_backbone, start_key, twins_stage
from dlvpm_dist.workflows.session import Session
from dlvpm_dist.workflows.terminal import say, show_account
from dlvpm_dist.workflows.tile import now_and_then, tile_slides, tile_stream

if TYPE_CHECKING:
    from dlvpm_dist.slides.embedders import Embedders
    from dlvpm_dist.slides.patients import Patients
    from dlvpm_dist.slides.reads import TableStream


def embed(session: Session) -> None:
    for name, view in session.job.histology.items():
        (_average_ready_features if view.features else _embed_tiles)(session, name)
    session.job = session.job.embedded_in(session.run.folder)


def embed_new_cohort(
    model_folder: str, view: str, location: str, out: str, compute: Compute
) -> Matrix:
    """A new cohort's raw values for a model's histology view.

    `location` is a table of slides, or whatever else the view was trained on. Tiles and features
    are written to `tiles/VIEW` and `features/VIEW` in `out`, and a rerun reuses the tiles.
    """
    from dlvpm_dist.slides import embedding, patients
    from dlvpm_dist.slides.embedders import Embedders

    embedders = Embedders.load(embedder_folder(model_folder, view))
    features, settings = features_folder(out, view), embedders.settings
    embedding.remove_features(features, embedders)
    with naming_view(view):
        if embedders.source == "features":
            sources = patients.list_slides("features", location)
            embedding.average_ready_features(sources, features, compute.map)
        else:
            kind = embedders.source if storage.is_folder(location) else "slides"
            tiles = tiles_folder(out, view)
            records = tile_slides(kind, location, tiles, settings.tiling, embedders.seed, compute)
            notes = patients.describe_tiling(records, settings.magnifications)
            show_account({f"Tiles of {view}": notes})
            _embed_on(compute, embedders, patients.with_tiles(records), {}, features)
    return embedding.read_means(features)


def _outputs(name: str) -> list[str]:
    return [features_folder("", name), embedder_folder("", name)]


def _average_ready_features(session: Session, name: str) -> None:
    from dlvpm_dist.slides.embedders import Embedders
    from dlvpm_dist.slides.embedding import average_ready_features
    from dlvpm_dist.slides.patients import list_slides

    run, view, key = session.run, session.job.histology[name], session.inputs["slides"][name]
    if run.is_done(f"embed/{name}", key):
        return
    sources, out = list_slides(*view.source), features_folder(run.folder, name)
    with run.stage(f"embed/{name}", key, _outputs(name)), naming_view(name):
        average_ready_features(sources, out, session.compute.map)
        folder = embedder_folder(run.folder, name)
        Embedders(
            folder=folder, source="features", settings=view.embedding, seed=0, networks={}
        ).save()
        notes = [f"Averaged the ready tile features of {len(sources):,} slides"]
        storage.write_json(storage.join(out, "account.json"), notes)


def _embed_tiles(session: Session, name: str) -> None:
    from dlvpm_dist.slides.patients import describe_tiling, load_records, with_tiles
    from dlvpm_dist.workflows.histology_split import training_tiles

    run, view = session.run, session.job.histology[name]
    by_magnification = training_tiles(session, name)
    training = {p: own for patients in by_magnification.values() for p, own in patients.items()}
    records = load_records(tiles_folder(run.folder, name))
    patients, magnifications = with_tiles(records), list(by_magnification)
    twins = [twins_stage(name, m) for m in magnifications if view.twins]
    start, trained = start_key(session, name, patients), [*map(run.key_of, twins)]
    key = fingerprint(start, trained, sorted(training), view.tiles_per_patient)
    if run.is_done(f"embed/{name}", key):
        return
    out = features_folder(run.folder, name)
    with run.stage(f"embed/{name}", key, _outputs(name), made_from=twins), naming_view(name):
        say(f"Embedding the tiles of {name}")
        _embed_on(
            session.compute, _embedders(session, name, magnifications), patients, training, out
        )
        tiles = f"up to {view.tiles_per_patient}" if view.tiles_per_patient else "all"
        network = f"after Twins ({view.twins.objective})" if view.twins else "as pretrained"
        notes = describe_tiling(records, view.magnifications)
        notes.append(f"Means of {tiles} tiles at each magnification, by {view.backbone} {network}")
        if unused := [f"x{m}" for m in view.magnifications if m not in magnifications]:
            notes.append(f"Too few training patients have tiles at {', '.join(unused)} to use them")
        storage.write_json(storage.join(out, "account.json"), notes)


def _embedders(session: Session, name: str, magnifications: list[int]) -> "Embedders":
    """Puts the weights in their folder. The first worker adds the manifest."""
    from dlvpm_dist.slides.embedders import Embedders, Network

    run, view = session.run, session.job.histology[name]
    folder = embedder_folder(run.folder, name)
    files = {m: f"x{m}.safetensors" if view.twins else WEIGHTS for m in magnifications}
    if view.twins:
        for magnification, file in files.items():
            weights = storage.read_bytes(run.location(twins_stage(name, magnification), WEIGHTS))
            storage.write_bytes(storage.join(folder, file), weights)
    else:
        weights = tensors_to_bytes(pretrained_backbone(view).state_dict(prefix="backbone."))
        storage.write_bytes(storage.join(folder, WEIGHTS), weights)
    return Embedders(
        folder=folder,
        source=view.source[0],
        settings=view.embedding,
        seed=session.job.seed,
        networks={m: Network(file=file) for m, file in files.items()},
    )


def _embed_on(
    compute: Compute, embedders: "Embedders", patients: "Patients", training: "Patients", out: str
) -> None:
    from dlvpm_dist.slides.embedding import CohortEmbedding

    tell = now_and_then()
    work = partial(_embed_share, embedders, patients, training, out, tile_stream(compute))
    compute.train(work, lambda record: tell(record["news"]))
    CohortEmbedding(embedders, patients, out).join_means()


def _embed_share(
    embedders: "Embedders",
    patients: "Patients",
    training: "Patients",
    out: str,
    stream: "TableStream",
    worker: Worker,
) -> None:
    from dlvpm_dist.slides.embedding import CohortEmbedding

    reducer, device = worker.reducer, str(worker.device)
    # Only a worker knows its device. One choice then holds for all, and for every later cohort.
    if reducer.rank == 0 and not formats.has_manifest(embedders.folder, "embedder"):
        embedders.with_precision_for(training, device).save()
    reducer.gather(None)
    work = CohortEmbedding(embedders.load(embedders.folder), patients, out)
    for magnification, done in work.embed_share(reducer.rank, reducer.world_size, device, stream):
        worker.emit({"news": f"Embedding at x{magnification}: {done:.0%}"})
