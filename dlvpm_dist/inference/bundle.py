"""A trained model with its preprocessing, saved as safetensors and JSON only."""

import copy
import re
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import safetensors.torch
import torch
from pydantic import ValidationError
from safetensors import SafetensorError
from torch import nn

from dlvpm_dist import formats, storage
from dlvpm_dist.config.job import Settings
from dlvpm_dist.config.locations import resolve_location
from dlvpm_dist.data.blocks import Block
from dlvpm_dist.data.cohort import Cohort
from dlvpm_dist.data.confound_coding import ConfoundCoding
from dlvpm_dist.data.preprocessing import Preprocessor
from dlvpm_dist.data.sparse_view import SparseView, ViewValues
from dlvpm_dist.data.stored_preprocessing import load_preprocessing, save_preprocessing
from dlvpm_dist.errors import UserError, naming_view, some, suggestion
from dlvpm_dist.inference.outcome_predictor import OutcomePredictor
from dlvpm_dist.inference.predictor import Predictor
from dlvpm_dist.interrupts import uninterrupted
from dlvpm_dist.maths.agreement import Agreement
from dlvpm_dist.maths.devices import in_full_precision
from dlvpm_dist.maths.factors import reliabilities
from dlvpm_dist.models.architecture import Architecture
from dlvpm_dist.models.encoders.custom import import_module_factory
from dlvpm_dist.models.encoders.original_columns import OriginalColumns
from dlvpm_dist.models.path_model import PathModel
from dlvpm_dist.runs.fingerprints import checksums, matches
from dlvpm_dist.runs.folder import RunFolder
from dlvpm_dist.runs.names import is_written_by
from dlvpm_dist.runs.swap import Swap
from dlvpm_dist.training.checkpoint import tensors_to_bytes
from dlvpm_dist.training.fit import Fit
from dlvpm_dist.training.plan import Plan

_ROWS_AT_ONCE = 4096
_EMBEDDER_FILE = re.compile(r"embedder\.json|(weights|x\d+)\.safetensors")


@dataclass(frozen=True)
class Bundle:
    network: PathModel
    preprocessors: dict[str, Preprocessor]
    confounds: ConfoundCoding
    settings: dict[str, Any]
    """The keys that it was fitted with, as they were given."""
    columns: dict[str, list[str]] = field(default_factory=dict)
    """For a fit from Python: all of each view's columns, in the order given."""
    embedders: dict[str, str] = field(default_factory=dict)
    """For each histology view: the folder of the networks that turn slides into its features."""
    predictor: Predictor | None = None
    """Of missing views. Each is fitted when it is first needed."""
    outcomes: OutcomePredictor | None = None
    reliability: list[list[float]] | None = None
    """For each view and DLV: its correlation with the factor behind it."""

    @classmethod
    def of(cls, plan: Plan, fit: Fit, cohort: Cohort, settings: Settings) -> Bundle:
        """Assemble a fitted model, and fit the predictors of its targets."""
        network, views = PathModel(plan.architecture, plan.modules).eval(), cohort.views
        network.load_state_dict(fit.weights)
        training = fit.scores[:, : cohort.layout.n_training]
        agreement = (
            fit.choice.validation or Agreement.of(training, views, settings.paths, 2).as_json()
        )
        return cls(
            network,
            cohort.preprocessors,
            cohort.confounds,
            settings.without_files(),
            outcomes=OutcomePredictor.fit(settings, cohort) if settings.targets else None,
            reliability=reliabilities(agreement["edges"], views).tolist(),
        )

    @property
    def architecture(self) -> Architecture:
        return self.network.architecture

    def describe(self) -> str:
        edges = (f"{edge.a} - {edge.b}" for edge in self.architecture.edges)
        parts = {"edges": some(edges, 10), "confounds": some(self.confounds.columns, 10)}
        parts["targets"] = some(self.outcomes.models if self.outcomes else (), 10)
        views = {
            view: f"{self.n_training(view):,.0f} samples x {width:,} features"
            for view, width in self.architecture.widths.items()
        }
        lines = (f"  {name}: {text}" for name, text in (*views.items(), *parts.items()) if text)
        return "\n".join([f"Fitted, with {self.architecture.n_dlvs} DLV(s)", *lines])

    def view_number(self, view: str) -> int:
        views = self.architecture.views
        if view not in views:
            raise UserError(f"The model has no view '{view}'. {suggestion(view, views)}")
        return views.index(view)

    def n_training(self, view: str) -> float:
        return float(self.network.head.running.count[self.view_number(view)])

    def normalizer(self, view: str) -> Callable[[Block], ViewValues]:
        """Give the view's preprocessing. Sparse values stay so if its encoder can take them."""
        takes_sparse = self.view_number(view) in self.network.default_encoders
        return self.preprocessors[view].in_kind if takes_sparse else self.preprocessors[view]

    def confound_columns(
        self, view: str, clinical: np.ndarray | None, depths: np.ndarray | None = None
    ) -> np.ndarray | None:
        """Join the coded clinical confounds and the view's coded technical depth. Where either is
        None, every row gets its average effect."""
        number, owners = self.view_number(view), self.architecture.confound_owners
        given = {k: v for k, v in {None: clinical, number: depths}.items() if v is not None}
        if not (given and owners):
            return None
        average = self.network.head.centre[number, : len(owners)].float().cpu().numpy()
        joined = np.tile(average, (len(next(iter(given.values()))), 1))
        for owner, columns in given.items():
            joined[:, [each == owner for each in owners]] = columns
        return joined

    def on(self, device: str) -> Bundle:
        """Give a copy that scores on a device."""
        if device == "cpu":
            return self
        return replace(self, network=copy.deepcopy(self.network).to(device))

    @torch.no_grad()
    @in_full_precision()
    def scores(self, view: str, features: ViewValues, confounds: np.ndarray | None) -> np.ndarray:
        """Give the DLVs of preprocessed features, each row alone, with `confound_columns`."""
        number, device = self.view_number(view), self.network.head.centre.device
        scores = np.empty((len(features), self.architecture.n_dlvs), np.float32)
        for start in range(0, len(features), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            coded = None if confounds is None else torch.tensor(confounds[rows], device=device)
            part = features[rows]
            values = part if isinstance(part, SparseView) else torch.tensor(part, device=device)
            scores[rows] = self.network.scores(number, values, coded).cpu().numpy()
        return scores

    def save(self, folder: str) -> None:
        """Write the model into an empty folder."""
        for view, source in self.embedders.items():
            for name in filter(_EMBEDDER_FILE.fullmatch, storage.list_files(source)):
                content = storage.read_bytes(storage.join(source, name))
                storage.write_bytes(storage.join(folder, "embedders", view, name), content)
        storage.remove_partial_files(folder)
        weights = tensors_to_bytes({k: _compact(v) for k, v in self.network.state_dict().items()})
        storage.write_bytes(storage.join(folder, "weights.safetensors"), weights)
        save_preprocessing(folder, self.preprocessors, self.confounds)
        if self.predictor:
            self.predictor.save(folder)
        if self.outcomes:
            self.outcomes.save(folder)
        manifest = {
            "architecture": self.architecture.model_dump(),
            "settings": self.settings,
            "columns": self.columns,
            "reliability": self.reliability,
            "placed_inputs": [
                view
                for view, encoder in zip(
                    self.architecture.views, self.network.encoders, strict=True
                )
                if isinstance(getattr(encoder, "module", None), OriginalColumns)
            ],
            "files": checksums(folder, set(storage.list_files(folder)) - {"model.json"}),
        }
        formats.write_manifest(folder, "model", manifest)

    def save_in_place(self, folder: str) -> None:
        """Write the model beside a user's files. It replaces a saved model, and nothing else."""
        if storage.info(folder).is_file:
            raise UserError(f"{folder} is a file, and a model is saved as a folder.")
        parent = resolve_location("..", folder) if storage.base_name(folder) == "model" else folder
        if formats.has_manifest(folder, "run") or formats.has_manifest(parent, "run"):
            raise UserError(f"{folder} belongs to a run. Save the model in a folder of its own.")
        draft = f".model-{uuid.uuid4().hex[:8]}"
        try:
            self.save(built := storage.join(folder, draft, "files"))
            swap = Swap(drafts={draft: storage.list_files(built)}, old=_stored_files(folder))
            if taken := swap.obstacles(folder):
                raise UserError(
                    f"{folder} holds {some(taken)} but no model. Choose another folder."
                )
            with uninterrupted():
                swap.carry_out(folder)
        finally:
            storage.remove(storage.join(folder, draft))

    @classmethod
    def load(cls, folder: str, encoders: Mapping[str, nn.Module | str] | None = None) -> Bundle:
        """Open the folder of a model or of a run. Nothing that the files name is ever imported, so
        a user's own encoders must be given again, as modules or as `package.module:factory`."""
        if formats.has_manifest(folder, "run"):
            folder = RunFolder(folder).location("model")
        manifest = formats.read_manifest(folder, "model")
        try:
            for name, checksum in manifest["files"].items():
                if not matches(location := storage.join(folder, name), checksum):
                    raise UserError(f"{location} is missing or damaged. Copy or train it again.")
            architecture = Architecture.model_validate(manifest["architecture"])
            settings, columns = manifest["settings"], manifest.get("columns", {})
            placed = {view: columns[view] for view in manifest.get("placed_inputs", [])}
            preprocessors, confounds = load_preprocessing(folder)
            stored = storage.read_bytes(storage.join(folder, "weights.safetensors"))
            weights = safetensors.torch.load(stored)
        except (SafetensorError, ValidationError, KeyError, TypeError) as error:
            raise UserError(f"The model in {folder} is damaged: {error!r}") from error
        widths = architecture.widths | {view: len(names) for view, names in placed.items()}
        modules = _own_modules(architecture, widths, encoders or {})
        for view, names in placed.items():
            modules[view] = OriginalColumns(modules[view], preprocessors[view].features, names)
        network = PathModel(architecture, modules).eval()
        try:
            network.load_state_dict(weights)
        except RuntimeError as error:
            raise UserError(f"The weights in {folder} do not fit the encoders: {error}") from error
        folders = {view: storage.join(folder, "embedders", view) for view in architecture.views}
        embedders = {v: own for v, own in folders.items() if formats.has_manifest(own, "embedder")}
        features = {view: one.features for view, one in preprocessors.items()}
        predictor = (
            Predictor.load(folder, features) if "predictor.json" in manifest["files"] else None
        )
        outcomes = OutcomePredictor.load(folder) if "outcomes.json" in manifest["files"] else None
        fitted = predictor, outcomes, manifest.get("reliability")
        return cls(network, preprocessors, confounds, settings, columns, embedders, *fitted)


def _compact(weights: torch.Tensor) -> torch.Tensor:
    """Give the weights in 16 bits if that loses nothing. Loading casts them back."""
    is_exact = weights.dtype == torch.float32 and weights.equal(weights.bfloat16().float())
    return weights.bfloat16() if is_exact else weights


def _stored_files(folder: str) -> dict[str, str]:
    """List the files of the model that is saved in a folder, if there is one, with checksums."""
    if not formats.has_manifest(folder, "model"):
        return {}
    own = [name for name in storage.list_files(folder) if is_written_by("train", f"model/{name}")]
    return checksums(folder, own) | formats.read_manifest(folder, "model")["files"]


def _own_modules(
    architecture: Architecture, widths: Mapping[str, int], given: Mapping[str, nn.Module | str]
) -> dict[str, nn.Module]:
    if spare := given.keys() - architecture.custom_encoders.keys():
        raise UserError(f"The model has no encoder of yours for {some(sorted(spare))}. Omit it.")
    modules = {}
    for view, own in architecture.custom_encoders.items():
        if view not in given:
            raise UserError(
                f"View '{view}' was trained with the encoder {own.encoder}, and loading runs no "
                f"code that a model names. Pass encoders={{'{view}': MODULE}} in Python, or "
                f"--encoder {view}=package.module:factory on the command line."
            )
        module = given[view]
        if isinstance(module, str):
            with naming_view(view):
                module = import_module_factory(module, widths[view], own.encoder_options)
        modules[view] = module
    return modules
