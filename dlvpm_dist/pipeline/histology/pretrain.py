"""The pretrain stage: DLVPM-Twins on the training patients' tiles, at each magnification."""

from collections.abc import Callable
from dataclasses import replace
from datetime import timedelta
from functools import partial

from dlvpm_dist import formats, storage
from dlvpm_dist.compute import Compute
from dlvpm_dist.config.backbones import BackboneSettings
from dlvpm_dist.config.histology import Twins
from dlvpm_dist.config.job import BaseJob, HistologyView
from dlvpm_dist.console.messages import now_doing, say
from dlvpm_dist.console.progress import epoch_progress
from dlvpm_dist.errors import naming_view
from dlvpm_dist.models.backbone import Backbone
from dlvpm_dist.models.twins.network import PAPER_OUTPUTS, output_width
from dlvpm_dist.pipeline.histology.split import TrainingTiles
from dlvpm_dist.runs.folder import Draft, RunFolder
from dlvpm_dist.runs.keys import Keys
from dlvpm_dist.slides.patients import Patients
from dlvpm_dist.slides.tile_schedule import TileSchedule
from dlvpm_dist.tracking.names import record_metrics
from dlvpm_dist.tracking.tracker import Tracker
from dlvpm_dist.training.checkpoint import Checkpoint, tensors_to_bytes
from dlvpm_dist.training.twins import TrainedBackbone, TwinsPlan, fit_twins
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
            key = start_key(job, keys, name, patients), view.twins, job.preset
            build = partial(_pretrain, job, name, magnification, patients, compute, tracker)
            with naming_view(name):
                folder.ensure(twins_stage(name, magnification), key, build)


def twins_stage(view: str, magnification: int) -> str:
    """Name the stage, and its folder."""
    return f"twins/{view}/x{magnification}"


def pretrained_backbone(view: HistologyView) -> Backbone:
    return Backbone(view, weights=view.weights, half_precision=view.half_precision)


def start_key(job: BaseJob, keys: Keys, name: str, patients: Patients) -> tuple:
    """Name the pretrained backbone and these patients' tiles. Other views have no part in it."""
    tiles = {patient: [slide.made_from for slide in slides] for patient, slides in patients.items()}
    network = *BackboneSettings.model_fields, "weights", "half_precision"
    return [keys.views[name][key] for key in network], tiles, job.seed


def twins_plan(job: BaseJob, name: str, magnification: int, patients: Patients) -> TwinsPlan:
    view, twins = job.histology[name], job.histology[name].twins
    assert twins
    if job.preset == "paper":
        published = {
            "dropout": 0.2,
            "outputs": None if twins.objective == "iterative" else PAPER_OUTPUTS,
        }
        twins = Twins.model_validate(published | twins.model_dump(exclude_unset=True))
    schedule = TileSchedule(patients, magnification, twins.batch_size, job.seed)
    phase = f"Twins {name} x{magnification}"
    return TwinsPlan(pretrained_backbone(view), twins, schedule, phase=phase)


def train_backbone(
    fit: Callable[..., TrainedBackbone],
    job: BaseJob,
    checkpoint: str,
    compute: Compute,
    tracker: Tracker,
) -> TrainedBackbone:
    """Run Twins or joint training on the workers, and tell the user and MLflow how it goes."""

    def on_record(record: Record) -> None:
        show(record)
        tracker.metrics(record_metrics(record), record["epoch"])
        seconds = round(record["seconds"] * record["epochs"])
        if record["epoch"] == 2 and seconds > _SECONDS_WORTH_A_WARNING:
            say(
                f"At this speed {record['phase']} takes {timedelta(seconds=seconds)}. For less, "
                "give it fewer `steps`, give the view a smaller `input_size`, or turn it off."
            )

    if storage.exists(checkpoint):
        say("Resuming from the last checkpoint.")
    saved = Checkpoint(checkpoint, job.train.checkpoint_seconds)
    with epoch_progress() as show:
        return compute.train(partial(fit, checkpoint=saved), on_record)


def _pretrain(
    job: BaseJob,
    name: str,
    magnification: int,
    patients: Patients,
    compute: Compute,
    tracker: Tracker,
    draft: Draft,
) -> None:
    plan = replace(twins_plan(job, name, magnification, patients), stream=compute.tile_stream)
    outputs = output_width(plan.settings, plan.schedule.batch_size)
    say(f"{plan.phase}: {plan.steps:,} steps on {len(patients):,} samples, {outputs:,} outputs")
    checkpoint = draft.scratch("checkpoint")
    fit = train_backbone(partial(fit_twins, plan), job, checkpoint, compute, tracker)
    out = draft.location(twins_stage(name, magnification))
    storage.write_bytes(storage.join(out, WEIGHTS), tensors_to_bytes(fit.weights))
    summary = {"settings": plan.settings.model_dump(), "patients": sorted(patients)}
    formats.write_manifest(out, "twins", summary | {"history": fit.history})
