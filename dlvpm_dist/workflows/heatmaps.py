"""The heatmaps stage: every tile of some patients' slides, scored by the trained model."""

from functools import partial

import numpy as np
import pandas as pd

from dlvpm_dist import storage
from dlvpm_dist.bundle import Bundle
from dlvpm_dist.data.score_table import read_parquet
from dlvpm_dist.errors import UserError, some
from dlvpm_dist.readers.identifiers import respell
from dlvpm_dist.workflows.fingerprints import fingerprint
from dlvpm_dist.workflows.histology_inputs import embedded_views, embedder_folder, tiles_folder
from dlvpm_dist.workflows.session import Session
from dlvpm_dist.workflows.terminal import say
from dlvpm_dist.workflows.tile import now_and_then, tile_stream

_SPLITS = {"test": "held out", "train": "training"}


def heatmaps(session: Session) -> None:
    job, run = session.job, session.run
    key = fingerprint(session.model_key, job.heatmaps)
    if not job.histology or not job.heatmaps:
        run.clear("heatmaps")
        return
    if run.is_done("heatmaps", key):
        return
    from dlvpm_dist.workflows.tile_scoring import Painting, paint_slides

    bundle = Bundle.load(run.folder, job.own_encoders)
    scores = read_parquet(run.location("scores.parquet"))
    chosen = _choose_patients(job.heatmaps, scores[scores["view"].isin(job.histology)])
    with run.stage("heatmaps", key, ["heatmaps"], made_from=["train"]):
        say("Drawing heat maps")
        index, tell = [], now_and_then()
        for name, means in embedded_views(job).items():
            painting = Painting(
                bundle,
                name,
                embedder_folder(run.location("model"), name),
                run.location("heatmaps"),
                tile_stream(session.compute),
            )
            slides = _slides(session, bundle, name, means, chosen[chosen["view"] == name])
            index += session.compute.train(
                partial(paint_slides, painting, slides), lambda record: tell(record["news"])
            )
        storage.write_json(run.location("heatmaps", "index.json"), index)


def _choose_patients(wanted: int | tuple[str, ...], scores: pd.DataFrame) -> pd.DataFrame:
    """Rows of the score table, for each view from the highest DLV1 to the lowest."""
    scores = scores.sort_values("dlv1", ascending=False)
    if not isinstance(wanted, int):
        names = respell(wanted, scores["sample"])
        if unknown := sorted(set(names) - set(scores["sample"])):
            raise UserError(f"heatmaps: {some(unknown)} has no tiles in this cohort.")
        return scores[scores["sample"].isin(names)]
    parts = []
    for _, rows in scores.groupby("view"):
        test = rows[rows["split"] == "test"]
        pool = test if len(test) >= wanted else rows
        parts.append(pool.iloc[np.linspace(0, len(pool) - 1, min(wanted, len(pool))).round()])
    return pd.concat(parts)


def _slides(
    session: Session, bundle: Bundle, name: str, means: pd.DataFrame, chosen: pd.DataFrame
) -> list:
    from dlvpm_dist.slides.patients import list_slides, load_records
    from dlvpm_dist.workflows.tile_scoring import PatientSlide

    view, cohort = session.job.histology[name], session.cohort
    slides = (
        list_slides(*view.source)
        if view.features
        else load_records(tiles_folder(session.run.folder, name))
    )
    as_listed = dict(zip(respell(list(means.index), cohort.patients), means.index, strict=True))
    return [
        PatientSlide(
            slide,
            means.loc[slide.sample],
            bundle.confounds.encode(cohort.clinical, [patient]),
            f"{patient} ({_SPLITS.get(split, split)})",
        )
        for patient, split in zip(chosen["sample"], chosen["split"], strict=True)
        for slide in slides
        if slide.sample == as_listed[patient]
    ]
