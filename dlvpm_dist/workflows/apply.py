"""`dlvpm apply`: a trained model's scores for a new cohort, in a folder of their own."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from dlvpm_dist import formats, storage
from dlvpm_dist.bundle import Bundle, model_folder
from dlvpm_dist.config.new_cohort import NewCohort, Scoring
from dlvpm_dist.data.score_table import score_table, write_parquet
from dlvpm_dist.errors import UserError
from dlvpm_dist.maths.agreement import Agreement
from dlvpm_dist.readers import read_cohort
from dlvpm_dist.tracking.names import without_credentials
from dlvpm_dist.workflows.compute import Compute
from dlvpm_dist.workflows.embed import embed_new_cohort
from dlvpm_dist.workflows.fingerprints import fingerprint
from dlvpm_dist.workflows.histology_inputs import features_folder, is_histology, tiles_folder
from dlvpm_dist.workflows.lock import locked
from dlvpm_dist.workflows.run_folder import RunFolder
from dlvpm_dist.workflows.scoring import ScoredView, agreement_of, score_view
from dlvpm_dist.workflows.terminal import figure, heartbeat, say, show_account, show_table

_OUTPUTS = ("apply.json", "scores.parquet", "clinical.parquet")


def apply(
    model: str,
    cohort: NewCohort,
    out: str,
    options: Scoring,
    encoders: Mapping[str, str] | None = None,
    workers: int | None = None,
    overwrite: bool = False,
) -> None:
    """`model` is the folder of a run or of a saved model."""
    bundle = Bundle.load(model, encoders)
    for view in cohort.views:
        bundle.view_number(view)
    with (
        heartbeat("Scoring the cohort"),
        locked(out),
        Compute(workers, scratch=storage.join(out, "scratch")) as compute,
    ):
        run = RunFolder(out)
        _refuse_to_replace(run, cohort, overwrite)
        known = {view: one.features for view, one in bundle.preprocessors.items()}
        views = {
            view: _embedded(model_folder(model), view, source.path, run, compute)
            if is_histology(model_folder(model), view)
            else source
            for view, source in cohort.views.items()
        }
        raw = read_cohort(views, cohort.clinical, known_features=known)
        confounds = _confounds(bundle, raw.clinical)
        scored = {
            view: score_view(bundle, view, matrix, confounds, options, compute.map)
            for view, matrix in raw.views.items()
        }
        frames = {view: one.scores for view, one in scored.items()}
        table = score_table(frames, "test")
        agreement = agreement_of(bundle, frames, confounds)
        manifest = _manifest(model, cohort, options, scored, raw.notes)
        manifest |= {"confounds": bundle.confounds.columns, "agreement": agreement.as_json()}
        outputs = _OUTPUTS if raw.clinical is not None else _OUTPUTS[:2]
        # As a stage, it clears any analyses of the scores that it replaces.
        with run.stage("apply", fingerprint(manifest), outputs):
            write_parquet(run.location("scores.parquet"), table)
            if raw.clinical is not None:
                clinical = _clinical_table(raw.clinical, sorted(set(table["sample"])))
                write_parquet(run.location("clinical.parquet"), clinical)
            formats.write_manifest(out, "apply", manifest)
    _show(scored, raw.notes, agreement)
    say(f"The scores are in {storage.join(out, 'scores.parquet')}")


def _refuse_to_replace(run: RunFolder, cohort: NewCohort, overwrite: bool) -> None:
    is_run = "apply" not in run.stages and any(not name.startswith("apply") for name in run.stages)
    if is_run or formats.has_manifest(run.folder, "model"):
        raise UserError(f"{run.folder} holds a run or a model. Give the new cohort its own --out.")
    run.refuse_foreign(_OUTPUTS)
    ours = {storage.locate(run.location(name))[1] for name in _OUTPUTS}
    paths = [view.path for view in cohort.views.values()]
    for path in paths + ([cohort.clinical.path] if cohort.clinical else []):
        if storage.locate(path)[1] in ours:
            raise UserError(f"{path} would be replaced. Choose another --out.")
    if run.key_of("apply") and not overwrite:
        raise UserError(
            f"{run.folder} holds scores already. Choose another --out, or add --overwrite."
        )


def _embedded(model: str, view: str, path: str, run: RunFolder, compute: Compute) -> pd.DataFrame:
    outputs = [tiles_folder("", view), features_folder("", view)]
    with run.stage(f"apply/{view}", fingerprint(model, path), outputs):
        return embed_new_cohort(model, view, path, run.folder, compute).to_frame()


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
    folder = model_folder(model)
    folder = without_credentials(folder) if storage.is_uri(folder) else storage.locate(folder)[1]
    return {
        "model": folder,
        "options": options.model_dump(),
        "views": views,
        "clinical": cohort.clinical and without_credentials(cohort.clinical.path),
    }


def _show(
    scored: Mapping[str, ScoredView], read: Mapping[str, list[str]], agreement: Agreement
) -> None:
    account = {
        f"View {view}": [*read[view], *one.notes, f"Scored {len(one.scores):,} samples"]
        for view, one in scored.items()
    }
    show_account(account | ({"Clinical table": read["clinical"]} if "clinical" in read else {}))
    if agreement.edges:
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
