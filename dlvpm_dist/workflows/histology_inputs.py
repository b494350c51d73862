"""What the other stages need from histology views. A job without one imports no slide library."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from dlvpm_dist import formats, storage
from dlvpm_dist.config.job import Job
from dlvpm_dist.data.cohort import Cohort
from dlvpm_dist.workflows.fingerprints import fingerprint

SPLIT = "split"


def tiles_folder(run: str, view: str) -> str:
    return storage.join(run, "tiles", view)


def features_folder(run: str, view: str) -> str:
    return storage.join(run, "features", view)


def embedder_folder(parent: str, view: str) -> str:
    """`parent` is a model's folder, or the run's own until there is a model."""
    return storage.join(parent, "embedders", view)


def is_histology(model_folder: str, view: str) -> bool:
    """Whether the model takes this view as slides, tiles or tile features."""
    return formats.has_manifest(embedder_folder(model_folder, view), "embedder")


def histology_inputs(job: Job) -> dict[str, Any]:
    """A fingerprint of the files that each view's table lists, for the keys of later stages."""
    if not job.histology:
        return {}
    from dlvpm_dist.slides.patients import list_slides
    from dlvpm_dist.slides.tiling import file_stamps

    listed = {name: list_slides(*view.source) for name, view in job.histology.items()}
    return {
        "slides": {
            name: fingerprint([(slide.sample, slide.mpp, file_stamps(slide)) for slide in slides])
            for name, slides in listed.items()
        }
    }


def embedded_views(job: Job) -> dict[str, pd.DataFrame]:
    if not job.histology:
        return {}
    from dlvpm_dist.slides.embedding import read_means

    return {v: read_means(features_folder(job.run_folder, v)).to_frame() for v in job.histology}


def embedding_notes(job: Job, view: str) -> list[str]:
    return storage.read_json(storage.join(features_folder(job.run_folder, view), "account.json"))


def twins_layers(job: Job, cohort: Cohort) -> dict[str, Mapping[str, np.ndarray]]:
    views = [name for name, view in job.histology.items() if view.pretraining]
    if not views:
        return {}
    from dlvpm_dist.slides.embedders import Embedders

    embedders = {view: Embedders.load(embedder_folder(job.run_folder, view)) for view in views}
    return {view: one.twins_layers(cohort.preprocessors[view]) for view, one in embedders.items()}


def keep_embedders(job: Job, model_folder: str) -> None:
    """With these, the model alone can score a new cohort's slides."""
    for view in job.histology:
        source, copy = embedder_folder(job.run_folder, view), embedder_folder(model_folder, view)
        for name in storage.list_files(source):
            content = storage.read_bytes(storage.join(source, name))
            storage.write_bytes(storage.join(copy, name), content)
