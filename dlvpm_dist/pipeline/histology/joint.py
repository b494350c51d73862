"""Planning joint training: it starts at the closed form of the backbone as it is."""

from itertools import compress

import numpy as np
import pandas as pd
from sklearn.utils.extmath import randomized_svd

from dlvpm_dist.config.job import BaseJob
from dlvpm_dist.config.model import EncoderSettings
from dlvpm_dist.data.rows import Rows
from dlvpm_dist.data.table_streams import TableStream
from dlvpm_dist.maths.path_ridge import LinearStart
from dlvpm_dist.models.architecture import Architecture
from dlvpm_dist.models.backbone import Backbone
from dlvpm_dist.pipeline.histology.validation import Validation
from dlvpm_dist.readers.ids.identifiers import respell
from dlvpm_dist.slides.embedders import feature_names
from dlvpm_dist.slides.patients import Patients
from dlvpm_dist.slides.tile_schedule import TileSchedule
from dlvpm_dist.training.joint import JointPlan

# The other views are cut to their leading components, with which they cannot learn samples by rote.
_MOST_COMPONENTS, _SAMPLES_FOR_A_COMPONENT = 128, 10
_BATCHES_IN_POOL = 4


def plan_joint(
    job: BaseJob,
    name: str,
    magnification: int,
    patients: Patients,
    backbone: Backbone,
    validation: Validation,
    stream: TableStream,
) -> JointPlan:
    """Plan to train on the inner samples, so that validation can judge the result."""
    cohort, settings, n_dlvs = validation.cohort, job.histology[name].joint, job.model.n_dlvs
    assert settings
    ids, n_inner = sorted(patients), cohort.layout.n_inner
    found = pd.Index(cohort.patients[:n_inner]).get_indexer(respell(ids, cohort.patients))
    inner = {id_: patients[id_] for id_, row in zip(ids, found, strict=True) if row >= 0}
    rows = cohort.shards.load(cohort.layout.inner)[found[found >= 0]]

    views = [*job.tables_linked_to(name), name]
    *others, own = numbers = [cohort.views.index(view) for view in views]
    count = int(np.clip(len(rows) // _SAMPLES_FOR_A_COMPONENT, n_dlvs, _MOST_COMPONENTS))
    reduced = [_reduced(rows, number, validation.starts[number], count) for number in others]
    fitted, start = cohort.preprocessors[name], validation.starts[own]
    columns = pd.Index(fitted.features).get_indexer(
        feature_names(magnification, backbone.n_features)
    )
    # A feature that preprocessing dropped has the column -1, and takes no part.
    # One that barely varies is not scaled up: it would swamp the rest once training woke it.
    spreads = np.maximum(fitted.divisor[columns], np.sqrt(np.square(fitted.divisor).mean()))
    scale = (columns >= 0) / spreads
    starts = [start for _, start in reduced]
    starts.append(LinearStart(0 * scale, start.weights[columns], start.penalty))

    owners = cohort.shards.confound_owners
    kept = [owner is None or owner in numbers for owner in owners]
    architecture = Architecture(
        encoders=dict.fromkeys(views, EncoderSettings(encoder="linear")),
        widths={view: len(one.weights) for view, one in zip(views, starts, strict=True)},
        edges=[edge for edge in job.paths if name in edge[:2] and set(edge[:2]) <= set(views)],
        confound_owners=[o if o is None else numbers.index(o) for o in compress(owners, kept)],
        objective=job.model.objective or "contrastive",
        n_dlvs=n_dlvs,
        **job.model.model_dump(include={"orthogonalization", "whitening", "momentum"}),
    )
    size = min(max(settings.batch_size, 4 * n_dlvs), len(inner))
    return JointPlan(
        backbone,
        settings,
        TileSchedule(inner, magnification, size, job.seed, settings.tiles, _BATCHES_IN_POOL),
        stream,
        f"Joint {name} x{magnification}",
        architecture,
        starts,
        fitted.mean[columns],
        scale.astype(np.float32),
        Rows(
            rows.index, [v for v, _ in reduced], rows.present[:, numbers], rows.confounds[:, kept]
        ),
    )


def _reduced(
    rows: Rows, view: int, start: LinearStart, count: int
) -> tuple[np.ndarray, LinearStart]:
    """Give a view's leading components, and its start in terms of them."""
    values, has = rows.dense_views[view], rows.present[:, view]
    centred = np.where(has[:, None], values - values[has].mean(0), 0)
    _, singular, directions = randomized_svd(centred, min(count, *centred.shape), random_state=0)
    spread = np.sqrt(np.square(singular).mean() / has.sum())
    components = (centred @ directions.T / spread).astype(np.float32)
    weights = (spread * directions @ start.weights).astype(np.float32)
    return components, LinearStart(np.zeros(len(weights), np.float32), weights, start.penalty)
