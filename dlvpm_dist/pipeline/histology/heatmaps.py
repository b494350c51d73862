"""The heatmaps stage: every tile of some patients' slides, scored by the trained model."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from dlvpm_dist import storage
from dlvpm_dist.analysis.finished_run import FinishedRun
from dlvpm_dist.compute import Compute
from dlvpm_dist.console.messages import now_doing, say
from dlvpm_dist.errors import UserError, some
from dlvpm_dist.inference.bundle import Bundle
from dlvpm_dist.inference.tile_scores import DLVS_IN_INDEX, PatientSlide, TileScorer, scored_slides
from dlvpm_dist.pipeline.histology.tile import Slides
from dlvpm_dist.pipeline.prepare import Embedded
from dlvpm_dist.readers.ids.identifiers import respell
from dlvpm_dist.runs.folder import Draft
from dlvpm_dist.slides.heatmaps import save_figure, spot_map
from dlvpm_dist.slides.patients import list_slides
from dlvpm_dist.slides.sections import spot_table
from dlvpm_dist.slides.shards import SlideRecord

_SPLITS = {"test": "held out", "train": "training"}


def heatmaps(
    run: FinishedRun, slides: Slides, embedded: dict[str, Embedded], compute: Compute
) -> None:
    job, cohort, scores = run.job, run.cohort, run.score_table
    if not job.heatmaps:
        run.folder.drop("heatmaps")
        return

    def build(draft: Draft) -> None:
        say("Drawing heat maps")
        now_doing("Drawing heat maps")
        bundle, index = Bundle.load(run.location("model"), run.encoders), []
        of_spots = [name for name, view in job.histology.items() if view.spots]
        for name in of_spots:
            index += _map_sections(run, name, slides[name], draft.location("heatmaps"))
        of_patients = scores[scores["view"].isin(embedded.keys() - of_spots)]
        chosen = _choose_patients(job.heatmaps, of_patients) if len(of_patients) else of_patients
        for name, rows in chosen.groupby("view", sort=False):
            means = embedded[name].means
            every: Sequence[Any] = slides.get(name) or list_slides(job.histology[name].source)
            listed = dict(
                zip(respell(list(means.index), cohort.patients), means.index, strict=True)
            )
            own = [
                PatientSlide(
                    slide,
                    means.loc[slide.sample],
                    bundle.confounds.encode(cohort.clinical, [patient]),
                    f"{patient} ({_SPLITS.get(split, split)})",
                )
                for patient, split in zip(rows["sample"], rows["split"], strict=True)
                for slide in every
                if slide.sample == listed[patient]
            ]
            scorer = TileScorer(bundle, name, draft.location("heatmaps"))
            drawings = compute.map(list(scored_slides(scorer, own, compute.infer)))
            index += [picture for pictures in drawings for picture in pictures]
        storage.write_json(draft.location("heatmaps", "index.json"), index)

    run.folder.ensure("heatmaps", job.heatmaps, build, ["scores.parquet"])


def _map_sections(
    run: FinishedRun, view: str, records: Sequence[SlideRecord], out: str
) -> list[dict[str, str]]:
    """Draw each view's DLVs on some sections, the held-out ones first."""
    sections, wanted = list_slides(run.job.histology[view].source), run.job.heatmaps
    table = run.score_table.join(spot_table(sections, run.cohort.patients), "sample", "inner")
    held_out = table["split"].eq("test").groupby(table["section"]).mean()
    names = held_out.sort_values(ascending=False, kind="stable").index
    names = names[:wanted] if isinstance(wanted, int) else names.intersection(wanted)
    slides = {record.slide: record for record in records}
    index = []
    for name in names:
        record = slides[next(one.name for one in sections if one.sample == name)]
        split = {1: "held out", 0: "training"}.get(held_out[name], "partly held out")
        label, spots = f"{name} ({split})", table[table["section"] == name]
        for number, dlv in enumerate(run.dlv_names if record.shards else (), start=1):
            file = f"{view}/{record.slide}/{dlv}_map.png"
            save_figure(spot_map(spots, dlv, record, label), storage.join(out, file))
            caption = f"{label}: {dlv.upper()} in each view"
            index += [{"file": file, "caption": caption}] * (number <= DLVS_IN_INDEX)
    return index


def _choose_patients(wanted: int | tuple[str, ...], scores: pd.DataFrame) -> pd.DataFrame:
    """Choose rows of the score table, for each view from the highest DLV1 to the lowest."""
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
