"""`dlvpm apply`: a trained model's scores for a new cohort, in a folder of their own."""

import uuid
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from dlvpm_dist import formats, storage
from dlvpm_dist.analysis.finished_run import FinishedRun
from dlvpm_dist.analysis.verdicts import VERDICTS
from dlvpm_dist.compute import Compute
from dlvpm_dist.config.new_cohort import NewCohort, Scoring
from dlvpm_dist.console.messages import heartbeat, say, show_table
from dlvpm_dist.console.results import figure, show_account
from dlvpm_dist.data.clinical import clinical_column
from dlvpm_dist.data.matrix import RawCohort
from dlvpm_dist.data.score_table import read_parquet, score_table, write_parquet
from dlvpm_dist.errors import UserError
from dlvpm_dist.inference.bundle import Bundle
from dlvpm_dist.inference.scoring import ScoredView, agreement_of, evidence_of, score_view
from dlvpm_dist.maths.agreement import Agreement
from dlvpm_dist.pipeline.outcomes import write_outcomes
from dlvpm_dist.pipeline.report import report
from dlvpm_dist.readers import read_cohort
from dlvpm_dist.runs.folder import Draft, RunFolder
from dlvpm_dist.tracking.names import without_credentials


def apply(
    model: str,
    cohort: NewCohort,
    out: str,
    options: Scoring,
    encoders: Mapping[str, str] | None = None,
    workers: int | None = None,
    overwrite: bool = False,
    device: str = "auto",
) -> None:
    """Score a new cohort with the model of a run, or a saved one."""
    bundle, path = Bundle.load(model, encoders), storage.absolute(out)
    for view in cohort.views:
        bundle.view_number(view)
    with (
        heartbeat("Scoring the cohort"),
        RunFolder.for_writing(path, by_job=True) as folder,
        Compute(workers, device, path) as compute,
    ):
        of_slides = bundle.embedders.keys() & cohort.views.keys()
        kinds = ["embed"] * bool(of_slides) + ["outcomes", "report"] * bool(bundle.outcomes)
        _refuse_to_replace(folder, cohort, kinds, overwrite)
        compute.check(path)
        folder.holds_back = True
        folder.drop("apply", but=["", *of_slides])
        raw, scored = score_cohort(bundle, cohort, options, folder, compute)
        confounds = _confounds(bundle, raw.clinical)
        frames = {view: one.scores for view, one in scored.items()}
        agreement = agreement_of(bundle, frames, confounds)
        manifest = _manifest(model, cohort, options, scored, raw.notes)
        manifest |= {"confounds": bundle.confounds.columns, "agreement": agreement.as_json()}
        manifest["holding_dlvs"] = _holding_dlvs(model)

        def build(draft: Draft) -> None:
            write_parquet(draft.location("scores.parquet"), table := score_table(frames, "test"))
            if raw.clinical is not None:
                clinical = _clinical_table(raw.clinical, sorted(set(table["sample"])))
                write_parquet(draft.location("clinical.parquet"), clinical)
            if bundle.outcomes and any(one.evidence for one in scored.values()):
                evidence = evidence_of(bundle.outcomes.models, scored)
                everyone = pd.Index(table["sample"])
                write_outcomes(draft, bundle.outcomes, evidence, raw.clinical, "test", everyone)
            formats.write_manifest(draft.location(), "apply", manifest)

        # A new key drops any analyses of the scores that these replace.
        folder.ensure("apply", uuid.uuid4().hex, build)
        show_scoring(scored, raw.notes, agreement)
        if folder.files("outcomes"):
            report(FinishedRun(folder, None), (), compute)
        folder.publish()
    say(f"The scores are in {storage.join(out, 'scores.parquet')}")
    if folder.files("predictions.parquet"):
        say(f"The predictions are in {storage.join(out, 'predictions.parquet')}")


def score_cohort(
    bundle: Bundle, cohort: NewCohort, options: Scoring, folder: RunFolder, compute: Compute
) -> tuple[RawCohort, dict[str, ScoredView]]:
    """Read and score each view. Slides are first tiled and embedded in the folder."""
    views: dict[str, Any] = dict(cohort.views)
    for view in sorted(bundle.embedders.keys() & views.keys()):
        from dlvpm_dist.pipeline.histology.embed import embed_new_cohort

        embedders = bundle.embedders[view]
        views[view] = embed_new_cohort(embedders, view, views[view].path, folder, compute)
    known = {view: one.features for view, one in bundle.preprocessors.items()}
    raw = read_cohort(views, cohort.clinical, known_features=known)
    renamed = {
        ours: clinical_column(raw.clinical, own, raw.samples)
        for ours, own in cohort.columns.items()
    }
    if raw.clinical is not None:
        raw = replace(raw, clinical=raw.clinical.assign(**renamed))
    confounds = _confounds(bundle, raw.clinical)
    return raw, {
        view: score_view(bundle, view, matrix, confounds, options, compute.map, compute.infer)
        for view, matrix in raw.views.items()
    }


def _refuse_to_replace(
    folder: RunFolder, cohort: NewCohort, kinds: list[str], overwrite: bool
) -> None:
    is_run = "apply" not in folder.stages and any("apply" not in name for name in folder.stages)
    if is_run or formats.has_manifest(folder.path, "model"):
        raise UserError(f"{folder.path} holds a run or a model. Give the new cohort its own --out.")
    inputs = [one.path for one in (*cohort.views.values(), cohort.clinical) if one]
    folder.refuse_clashes(["apply", *kinds], inputs)
    if "apply" in folder.stages and not overwrite:
        raise UserError(
            f"{folder.path} holds scores already. Choose another --out, or add --overwrite."
        )


def _holding_dlvs(model: str) -> list[str] | None:
    """List the DLVs that held up in the model's run, if it lies in one that has judged them."""
    for path in [model, storage.parent(model)] if storage.base_name(model) == "model" else [model]:
        if formats.has_manifest(path, "run") and (folder := RunFolder(path)).files(VERDICTS):
            table = read_parquet(folder.location(VERDICTS))
            return list(table["dlv"][table["holds_up"]]) if "holds_up" in table else None
    return None


def _confounds(bundle: Bundle, clinical: pd.DataFrame | None) -> pd.DataFrame | None:
    """Another cohort's clinical table seldom has all the confounds, such as the same sites."""
    if clinical is None or not clinical.columns.isin(bundle.confounds.columns).any():
        return None
    return clinical.reindex(columns=bundle.confounds.columns)


def _clinical_table(clinical: pd.DataFrame, samples: Sequence[str]) -> pd.DataFrame:
    name = "sample_in_file"
    while name in clinical:
        name += "_"
    table = clinical.rename(columns={"sample": name}).reindex(samples)
    return table.rename_axis("sample").reset_index()


def _manifest(
    model: str,
    cohort: NewCohort,
    options: Scoring,
    scored: Mapping[str, ScoredView],
    read: Mapping[str, list[str]],
) -> dict[str, Any]:
    views = {
        view: {"path": without_credentials(cohort.views[view].path), "read": read[view]}
        | one.as_json()
        for view, one in scored.items()
    }
    folder = storage.join(model, "model") if formats.has_manifest(model, "run") else model
    return {
        "model": without_credentials(storage.absolute(folder)),
        "options": options.model_dump(),
        "views": views,
        "clinical": cohort.clinical and without_credentials(cohort.clinical.path),
    }


def show_scoring(
    scored: Mapping[str, ScoredView], read: Mapping[str, list[str]], agreement: Agreement | None
) -> None:
    account = {
        f"View {view}": [*read[view], *one.notes, f"Scored {len(one.scores):,} samples"]
        for view, one in scored.items()
    }
    show_account(account | ({"Clinical table": read["clinical"]} if "clinical" in read else {}))
    if agreement and agreement.edges:
        rows = [
            [" - ".join(e["views"]), f"{e['patients']:,}", f"{np.mean(e['correlations']):.3f}"]
            + [figure(e[name], name) for name in ("bits", "foscttm")]
            for e in agreement.as_json()["edges"]
        ]
        show_table(["edge", "samples", "mean correlation", "bits", "FOSCTTM"], rows)
        say()
    for view, one in scored.items():
        for caution in one.cautions:
            say(f"Warning: view '{view}': {caution}\n")
