"""The pretrain stage: DLVPM-Twins on the training patients' tiles, at each magnification."""

from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING

from dlvpm_dist import formats, storage
from dlvpm_dist.config.job import HistologyView
from dlvpm_dist.errors import naming_view
from dlvpm_dist.models.backbone import Backbone
from dlvpm_dist.models.twins.network import output_width
from dlvpm_dist.tracking.names import record_metrics
from dlvpm_dist.training.checkpoint import Checkpoint, tensors_to_bytes
from dlvpm_dist.training.worker import Record
from dlvpm_dist.workflows.fingerprints import fingerprint
from dlvpm_dist.workflows.session import Session
from dlvpm_dist.workflows.terminal import epoch_progress, say
from dlvpm_dist.workflows.tile import tile_stream

if TYPE_CHECKING:
    from dlvpm_dist.slides.patients import Patients

WEIGHTS = "weights.safetensors"
_SECONDS_WORTH_A_WARNING = 600


def pretrain(session: Session) -> None:
    for name, view in session.job.histology.items():
        if view.pretraining:
            from dlvpm_dist.workflows.histology_split import training_tiles

            for magnification, patients in training_tiles(session, name).items():
                with naming_view(name):
                    _pretrain(session, name, magnification, patients)


def twins_stage(view: str, magnification: int) -> str:
    """The name of the stage, and of its folder."""
    return f"twins/{view}/x{magnification}"


def pretrained_backbone(view: HistologyView) -> Backbone:
    return Backbone(view.backbone, weights=view.weights, input_size=view.input_size)


def start_key(session: Session, name: str, patients: "Patients") -> str:
    """Names the pretrained backbone and these patients' tiles. Other views have no part in it."""
    view = session.job.histology[name]
    tiles = {patient: [slide.made_from for slide in slides] for patient, slides in patients.items()}
    weights = session.inputs["views"][name].get("weights")
    return fingerprint(view.backbone, weights, view.input_size, tiles, session.job.seed)


def _pretrain(session: Session, name: str, magnification: int, patients: "Patients") -> None:
    from dlvpm_dist.training.twins import TwinsPlan, fit_twins
    from dlvpm_dist.training.twins_feed import TileFeed

    job, run, view = session.job, session.run, session.job.histology[name]
    assert view.twins
    stage, phase = twins_stage(name, magnification), f"Twins {name} x{magnification}"
    key = fingerprint(start_key(session, name, patients), view.twins.model_dump())
    if run.is_done(stage, key):
        return
    feed = TileFeed(patients, magnification, view.twins.batch_size, job.seed)
    outputs = output_width(view.twins, feed.smallest_batch)
    stream = tile_stream(session.compute)
    plan = TwinsPlan(pretrained_backbone(view), view.twins, feed, stream, phase)
    location = run.location(stage, "checkpoint.safetensors")
    checkpoint = Checkpoint(location, key, job.train.checkpoint_seconds)
    logged = 0

    def on_record(record: Record) -> None:
        nonlocal logged
        show(record)
        # Restarted workers send their history again.
        if record["epoch"] > logged:
            logged = record["epoch"]
            session.tracker.metrics(session.name, record_metrics(record), logged)
            _warn_if_long(record)

    with run.stage(stage, key, [stage]):
        resumed = ", from the last checkpoint" if storage.exists(location) else ""
        say(f"{phase}: {len(patients):,} training patients, {outputs:,} outputs{resumed}")
        with epoch_progress() as show:
            fit = session.compute.train(partial(fit_twins, plan, checkpoint=checkpoint), on_record)
        storage.write_bytes(run.location(stage, WEIGHTS), tensors_to_bytes(fit.weights))
        summary = {"settings": view.twins.model_dump(), "patients": sorted(patients)}
        formats.write_manifest(run.location(stage), "twins", summary | {"history": fit.history})
    storage.remove(location)


def _warn_if_long(record: Record) -> None:
    seconds = round(record["seconds"] * record["epochs"])
    if record["epoch"] == 2 and seconds > _SECONDS_WORTH_A_WARNING:
        say(
            f"At this speed {record['phase']} takes {timedelta(seconds=seconds)}. For less, give "
            "the view fewer `twins.epochs`, a smaller `input_size`, or `twins: false`."
        )
