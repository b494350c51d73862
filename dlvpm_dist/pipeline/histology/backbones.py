"""The backbone stage: of a view's pretrained, Twins and jointly trained networks, deliver the one
that does best in validation."""

import math
from collections.abc import Callable, Mapping
from functools import partial

import safetensors.torch
import torch

from dlvpm_dist import storage
from dlvpm_dist.compute import Compute
from dlvpm_dist.config.histology import TOO_FEW_FOR_JOINT
from dlvpm_dist.config.job import BaseJob
from dlvpm_dist.console.messages import now_doing, say
from dlvpm_dist.data.splits import Partition
from dlvpm_dist.errors import UserError
from dlvpm_dist.models.timm_networks import spelt_out
from dlvpm_dist.pipeline.histology.joint import plan_joint
from dlvpm_dist.pipeline.histology.pretrain import (
    WEIGHTS,
    pretrained_backbone,
    start_key,
    train_backbone,
    twins_plan,
    twins_stage,
)
from dlvpm_dist.pipeline.histology.validation import Validation, validate_features
from dlvpm_dist.runs.folder import Draft, RunFolder
from dlvpm_dist.runs.keys import Keys
from dlvpm_dist.slides.embedders import Embedders, Network
from dlvpm_dist.slides.embedding import MEANS, CohortEmbedding, read_means
from dlvpm_dist.slides.patients import Patients
from dlvpm_dist.slides.shards import choose
from dlvpm_dist.tracking.tracker import Tracker
from dlvpm_dist.training.checkpoint import tensors_to_bytes
from dlvpm_dist.training.joint import fit_joint
from dlvpm_dist.training.worker import Worker

CHOICE = "choice.json"
_MOST_SAMPLES, _MOST_TILES = 20_000, 25
_PRETRAINED, _TWINS, _JOINT = "as pretrained", "after Twins", "after joint training"


def choose_backbone(
    job: BaseJob,
    name: str,
    training: Mapping[int, Patients],
    partition: Partition,
    folder: RunFolder,
    keys: Keys,
    compute: Compute,
    tracker: Tracker,
) -> None:
    """Write `embedders/VIEW`, with an account of the choice."""
    view = job.histology[name]
    twins = {m: f"{twins_stage(name, m)}/{WEIGHTS}" for m in training if view.twins}
    is_judged = bool((view.twins or view.joint) and job.tables_linked_to(name))

    def build(draft: Draft) -> None:
        selection = _Selection(job, name, training, partition, draft, compute, is_judged)
        if is_judged or not twins:
            selection.consider(_PRETRAINED, selection.pretrained_weights)
        if twins:
            selection.consider(_TWINS, lambda m: storage.read_bytes(folder.location(twins[m])))
        if view.joint:
            selection.consider(_JOINT, partial(selection.joint_weights, tracker))
        selection.save_best(draft.location("embedders", name))

    judged_by = is_judged and (keys.cohort, view.joint, view.joint and job.model)
    seen = _everyone(training) if is_judged or view.half_precision else {}
    key = start_key(job, keys, name, seen), sorted(training), view.embedding, judged_by
    folder.ensure(f"backbone/{name}", key, build, list(twins.values()))


def embed_patients(compute: Compute, embedders: Embedders, patients: Patients, out: str) -> None:
    work = CohortEmbedding(embedders, patients, out)
    for magnification, done in work.embed(compute.infer, compute.workers):
        now_doing(f"Embedding the tiles, now at x{magnification}: {done:.0%}")
    work.join_means()


def _everyone(training: Mapping[int, Patients]) -> Patients:
    return {patient: own for some in training.values() for patient, own in some.items()}


class _Selection:
    """Each candidate becomes the best, unless validation shows it to be worse."""

    def __init__(
        self,
        job: BaseJob,
        name: str,
        training: Mapping[int, Patients],
        partition: Partition,
        draft: Draft,
        compute: Compute,
        is_judged: bool,
    ) -> None:
        self.job, self.name, self.view = job, name, job.histology[name]
        self.training, self.partition, self.is_judged = training, partition, is_judged
        self.draft, self.compute = draft, compute
        self.settings = spelt_out(self.view.embedding)
        self.bits: dict[str, float] = {}
        self.best = ""
        self.validation: Validation | None = None

    def consider(self, candidate: str, weights_at: Callable[[int], bytes]) -> None:
        embedders = self._embedders(candidate)
        for magnification, network in embedders.networks.items():
            if not storage.exists(file := storage.join(embedders.folder, network.file)):
                storage.write_bytes(file, weights_at(magnification))
        validation = self._validated(embedders) if self.is_judged else None
        if validation and math.isfinite(validation.bits):
            self.bits[candidate] = validation.bits
            say(
                f"The backbone of {self.name} {candidate}: {validation.bits:.2f} bits in validation"
            )
        elif self.view.joint:
            raise UserError(TOO_FEW_FOR_JOINT)
        if self.bits.get(candidate, 0) >= self.bits.get(self.best, -math.inf):
            self.best, self.validation = candidate, validation

    def pretrained_weights(self, magnification: int) -> bytes:
        if not self.view.twins:
            return tensors_to_bytes(pretrained_backbone(self.view).state_dict(prefix="backbone."))
        plan = twins_plan(self.job, self.name, magnification, self.training[magnification])
        return tensors_to_bytes(plan.network(Worker(torch.device("cpu"))).kept_weights())

    def joint_weights(self, tracker: Tracker, magnification: int) -> bytes:
        assert self.validation
        best, patients = self._embedders(self.best), self.training[magnification]
        backbone = best.backbone(magnification)
        backbone.half_precision = self.view.half_precision
        stream = self.compute.tile_stream
        plan = plan_joint(
            self.job, self.name, magnification, patients, backbone, self.validation, stream
        )
        say(f"{plan.phase}: {plan.settings.steps:,} steps on {len(plan.rows):,} samples")
        now_doing("Training the backbone with the other views")
        scratch = self.draft.scratch(f"x{magnification}", "checkpoint")
        fit = train_backbone(partial(fit_joint, plan), self.job, scratch, self.compute, tracker)
        return safetensors.torch.save(
            best.weights(magnification, "")
            | {name: tensor.contiguous() for name, tensor in fit.weights.items()}
        )

    def save_best(self, out: str) -> None:
        embedders = self._embedders(self.best)
        for file in {network.file for network in embedders.networks.values()}:
            content = storage.read_bytes(storage.join(embedders.folder, file))
            storage.write_bytes(storage.join(out, file), content)
        embedders = embedders.model_copy(update={"folder": out})
        if self.view.half_precision and self.compute.device == "cuda":
            judge, patients = embedders.with_precision_for, _everyone(self.training)
            embedders = self.compute.submit(judge, patients, "cuda", on_device=True)()
        embedders.save()
        storage.write_json(storage.join(out, CHOICE), {"kept": self.best, "bits": self.bits})

    def _embedders(self, candidate: str) -> Embedders:
        is_shared = candidate == _PRETRAINED and not self.view.twins
        files = {m: WEIGHTS if is_shared else f"x{m}.safetensors" for m in self.training}
        return Embedders(
            folder=self.draft.scratch(candidate),
            source=self.view.source.kind,
            settings=self.settings,
            seed=self.job.seed,
            networks={magnification: Network(file=file) for magnification, file in files.items()},
        )

    def _validated(self, embedders: Embedders) -> Validation:
        if not storage.exists(means := storage.join(embedders.folder, MEANS)):
            everyone = sorted(_everyone(self.training).items())
            patients = dict(
                everyone[i] for i in choose(len(everyone), _MOST_SAMPLES, self.job.seed)
            )
            tiles = min(_MOST_TILES, self.settings.tiles_per_patient or _MOST_TILES)
            fewer = {"settings": self.settings.model_copy(update={"tiles_per_patient": tiles})}
            embed_patients(
                self.compute, embedders.model_copy(update=fewer), patients, embedders.folder
            )
        return validate_features(self.job, self.name, read_means(means), self.partition)
