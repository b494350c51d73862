"""Fitted preprocessing as JSON and safetensors, for prepared cohorts and saved models alike."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors.numpy

from dlvpm_dist import storage
from dlvpm_dist.data.confound_coding import ConfoundCoding
from dlvpm_dist.data.preprocessing import Preprocessor


def save_preprocessing(
    folder: str, preprocessors: Mapping[str, Preprocessor], confounds: ConfoundCoding
) -> None:
    arrays = {
        f"{view}/{name}": np.ascontiguousarray(getattr(preprocessor, name))
        for view, preprocessor in preprocessors.items()
        for name in Preprocessor.ARRAYS
    }
    content = safetensors.numpy.save(arrays)
    storage.write_bytes(storage.join(folder, "preprocessing.safetensors"), content)
    views = {
        view: {"log": one.log, "transform": one.transform, "features": one.features}
        for view, one in preprocessors.items()
    }
    described = {"views": views, "confounds": confounds.model_dump()}
    storage.write_json(storage.join(folder, "preprocessing.json"), described)


def load_preprocessing(folder: str) -> tuple[dict[str, Preprocessor], ConfoundCoding]:
    described = storage.read_json(storage.join(folder, "preprocessing.json"))
    content = storage.read_bytes(storage.join(folder, "preprocessing.safetensors"))
    arrays: dict[str, Any] = safetensors.numpy.load(content)
    preprocessors = {
        view: Preprocessor(
            **own, **{name: arrays[f"{view}/{name}"] for name in Preprocessor.ARRAYS}
        )
        for view, own in described["views"].items()
    }
    return preprocessors, ConfoundCoding.model_validate(described["confounds"])
