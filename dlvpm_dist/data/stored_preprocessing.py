"""Fitted preprocessing as JSON and safetensors, for prepared cohorts and saved models alike."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors.numpy

from dlvpm_dist import storage
from dlvpm_dist.data.confound_coding import ConfoundCoding
from dlvpm_dist.data.counts import DepthScaling
from dlvpm_dist.data.preprocessing import Preprocessor
from dlvpm_dist.data.technical_depth import TechnicalDepth

_DESCRIBED = ("log", "transform", "typical_sd", "features")


def save_preprocessing(
    folder: str, preprocessors: Mapping[str, Preprocessor], confounds: ConfoundCoding
) -> None:
    arrays = {
        f"{view}/{name}": np.ascontiguousarray(getattr(preprocessor, name))
        for view, preprocessor in preprocessors.items()
        for name in Preprocessor.ARRAYS
    }
    views: dict[str, dict[str, Any]] = {}
    for view, one in preprocessors.items():
        views[view] = {key: getattr(one, key) for key in _DESCRIBED}
        if one.depth:
            arrays[f"{view}/expected_counts"] = one.depth.expected
            views[view]["depth"] = {"features": one.depth.features, "whole": one.depth.whole}
        if one.technical_depth:
            views[view]["technical_depth"] = one.technical_depth.model_dump()
    content = safetensors.numpy.save(arrays)
    storage.write_bytes(storage.join(folder, "preprocessing.safetensors"), content)
    described = {"views": views, "confounds": confounds.model_dump()}
    storage.write_json(storage.join(folder, "preprocessing.json"), described)


def load_preprocessing(folder: str) -> tuple[dict[str, Preprocessor], ConfoundCoding]:
    described = storage.read_json(storage.join(folder, "preprocessing.json"))
    content = storage.read_bytes(storage.join(folder, "preprocessing.safetensors"))
    arrays: dict[str, Any] = safetensors.numpy.load(content)
    preprocessors = {}
    for view, own in described["views"].items():
        if "depth" in own:
            own["depth"] = DepthScaling(**own["depth"], expected=arrays[f"{view}/expected_counts"])
        if "technical_depth" in own:
            own["technical_depth"] = TechnicalDepth.model_validate(own["technical_depth"])
        own |= {name: arrays[f"{view}/{name}"] for name in Preprocessor.ARRAYS}
        preprocessors[view] = Preprocessor(**own)
    return preprocessors, ConfoundCoding.model_validate(described["confounds"])
