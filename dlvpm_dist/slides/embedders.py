"""The networks and settings that turn slides into a view's features, as a folder.

It holds safetensors and JSON only, and needs no download to be used again.
"""

from collections.abc import Mapping
from typing import Self

import numpy as np
import safetensors.torch
from pydantic import BaseModel
from torch import Tensor

from dlvpm_dist import formats, storage
from dlvpm_dist.config.histology import Embedding, SourceKind
from dlvpm_dist.data.preprocessing import Preprocessor
from dlvpm_dist.errors import UserError
from dlvpm_dist.models.backbone import Backbone, Embedder, is_stable_in_float16
from dlvpm_dist.slides.images import decode_tiles
from dlvpm_dist.slides.patients import Patients
from dlvpm_dist.slides.shards import choose, read_tiles

_TILES_TO_JUDGE_PRECISION = 24


def feature_names(magnification: int | None, count: int) -> list[str]:
    """In order of name, a magnification's features stay together. Ready features have none."""
    prefix = "f" if magnification is None else f"x{magnification:02}_"
    return [f"{prefix}{j:05}" for j in range(count)]


class Network(BaseModel, frozen=True):
    file: str
    half: bool = False


class Embedders(BaseModel, frozen=True):
    folder: str
    source: SourceKind
    settings: Embedding
    seed: int
    networks: dict[int, Network]
    """By magnification. Ready features have none."""

    @classmethod
    def load(cls, folder: str) -> Self:
        return cls.model_validate(formats.read_manifest(folder, "embedder") | {"folder": folder})

    def save(self) -> None:
        content = self.model_dump(mode="json", exclude={"folder"})
        formats.write_manifest(self.folder, "embedder", content)

    def weights(self, magnification: int, prefix: str) -> dict[str, Tensor]:
        location = storage.join(self.folder, self.networks[magnification].file)
        try:
            tensors = safetensors.torch.load(storage.read_bytes(location))
        except safetensors.SafetensorError as error:
            raise UserError(f"{location} is damaged: {error}") from error
        return {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}

    def backbone(self, magnification: int) -> Backbone:
        backbone = Backbone(self.settings, pretrained=False)
        backbone.load_state_dict(self.weights(magnification, "backbone."))
        return backbone

    def embedder(self, magnification: int, device: str, expected_tiles: int) -> Embedder:
        """In the precision of training, but always in float32 on a CPU."""
        return Embedder(
            self.backbone(magnification),
            device=device,
            half=self.networks[magnification].half and device != "cpu",
            expected_tiles=expected_tiles,
        )

    def with_precision_for(self, training: Patients, device: str) -> Self:
        """Allow float16 for each network whose features it hardly moves."""
        records = [record for name in sorted(training) for record in training[name]]
        networks = {}
        for magnification, network in self.networks.items():
            total = sum(record.n_tiles(magnification) for record in records)
            rows = choose(total, _TILES_TO_JUDGE_PRECISION, self.seed)
            tiles = decode_tiles(read_tiles(records, magnification, rows)["image"].to_pylist())
            half = is_stable_in_float16(self.backbone(magnification), tiles, device)
            networks[magnification] = Network(file=network.file, half=half)
        return self.model_copy(update={"networks": networks})

    def twins_layers(self, preprocessor: Preprocessor) -> Mapping[str, np.ndarray]:
        """Each magnification's representation layer, for the features that preprocessing kept
        and on their new scale: `weight` [units, features], `bias` [blocks, units], and `sizes`
        [blocks], the number of features in each."""
        indices = {name: position for position, name in enumerate(preprocessor.features)}
        weights, biases = [], []
        for magnification in sorted(self.networks):
            layer = self.weights(magnification, "representation.")
            weight, bias = layer["weight"].numpy(), layer["bias"].numpy()
            names = feature_names(magnification, weight.shape[1])
            weight = weight[:, [name in indices for name in names]]
            own = [indices[name] for name in names if name in indices]
            if preprocessor.transform != "none":
                bias = bias + weight @ preprocessor.mean[own]
                weight = weight * preprocessor.divisor[own]
            weights.append(weight)
            biases.append(bias)
        sizes = np.array([weight.shape[1] for weight in weights])
        return {"weight": np.hstack(weights), "bias": np.stack(biases), "sizes": sizes}
