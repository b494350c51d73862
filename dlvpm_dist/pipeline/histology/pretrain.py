"""The pretrain stage: DLVPM-Twins on the training patients' tiles, at each magnification."""

from datetime import timedelta
from functools import partial

from dlvpm_dist import formats, storage
from dlvpm_dist.compute import Compute
from dlvpm_dist.config.job import BaseJob, HistologyView
from dlvpm_dist.console.messages import now_doing, say
from dlvpm_dist.console.progress import epoch_progress
from dlvpm_dist.errors import naming_view
from dlvpm_dist.models.backbone import Backbone
from dlvpm_dist.models.twins.network import output_width
from dlvpm_dist.pipeline.histology.split import TrainingTiles
from dlvpm_dist.runs.folder import Draft, RunFolder
from dlvpm_dist.runs.keys import Keys
from dlvpm_dist.slides.patients import Patients
from dlvpm_dist.tracking.names import record_metrics
from dlvpm_dist.tracking.tracker import Tracker
from dlvpm_dist.training.checkpoint import Checkpoint, tensors_to_bytes
from dlvpm_dist.training.twins import TwinsPlan, fit_twins
from dlvpm_dist.training.twins_feed import TileFeed
from dlvpm_dist.training.worker import Record

WEIGHTS = "weights.safetensors"
_SECONDS_WORTH_A_WARNING = 600


def pretrain(
    job: BaseJob,
    training: TrainingTiles,
    folder: RunFolder,
    keys: Keys,
    compute: Compute,
    tracker: Tracker,
) -> None:
    now_doing("Training Twins")
    for name, view in job.histology.items():
        for magnification, patients in training[name].items() if view.pretraining else ():
            key = start_key(job, keys, name, patients), view.twins
            build = partial(_pretrain, job, name, magnification, patients, compute, tracker)
            with naming_view(name):
                folder.ensure(twins_stage(name, magnification), key, build)


def twins_stage(view: str, magnification: int) -> str:
    """Name the stage, and its folder."""
    return f"twins/{view}/x{magnification}"


def pretrained_backbone(view: HistologyView) -> Backbone:
    return Backbone(view.backbone, weights=view.weights, input_size=view.input_size)


def start_key(job: BaseJob, keys: Keys, name: str, patients: Patients) -> tuple:
    """Name the pretrained backbone and these patients' tiles. Other views have no part in it."""
    tiles = {patient: [slide.made_from for slide in slides] for patient, slides in patients.items()}
    network = ("backbone", "weights", "input_size", "half_precision")
    return [keys.views[name][key] for key in network], tiles, job.seed


def _pretrain(
    job: BaseJob,
    name: str,
    magnification: int,
    patients: Patients,
    compute: Compute,
    tracker: Tracker,
    draft: Draft,
) -> None:
    view, phase = job.histology[name], f"Twins {name} x{magnification}"
    assert view.twins
    feed = TileFeed(patients, magnification, view.twins.batch_size, job.seed)
    outputs = output_width(view.twins, feed.smallest_batch)
    plan = TwinsPlan(
        pretrained_backbone(view), view.twins, feed, compute.tile_stream, phase, view.half_precision
    )
    checkpoint = Checkpoint(draft.scratch("checkpoint"), job.train.checkpoint_seconds)

    def on_record(record: Record) -> None:
        show(record)
        tracker.metrics(record_metrics(record), record["epoch"])
        seconds = round(record["seconds"] * record["epochs"])
        if record["epoch"] == 2 and seconds > _SECONDS_WORTH_A_WARNING:
            say(
                f"At this speed {phase} takes {timedelta(seconds=seconds)}. For less, give the "
                "view fewer `twins.epochs`, a smaller `input_size`, or `twins: false`."
            )

    resumed = ", from the last checkpoint" if storage.exists(checkpoint.location) else ""
    say(f"{phase}: {len(patients):,} training patients, {outputs:,} outputs{resumed}")
    with epoch_progress() as show:
        fit = compute.train(partial(fit_twins, plan, checkpoint=checkpoint), on_record)
    out = draft.location(twins_stage(name, magnification))
    storage.write_bytes(storage.join(out, WEIGHTS), tensors_to_bytes(fit.weights))
    summary = {"settings": view.twins.model_dump(), "patients": sorted(patients)}
    formats.write_manifest(out, "twins", summary | {"history": fit.history})
