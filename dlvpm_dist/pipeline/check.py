"""Finding a job's mistakes before any time is spent on its model."""

from dlvpm_dist.analysis.finished_run import FinishedRun
from dlvpm_dist.config.model import Auto
from dlvpm_dist.data.cohort import Cohort
from dlvpm_dist.errors import UserError, import_extra, naming, some
from dlvpm_dist.pipeline.analyze import check_analysis
from dlvpm_dist.pipeline.compare import check_comparators
from dlvpm_dist.pipeline.cross_validate import check_folds
from dlvpm_dist.pipeline.job import Job
from dlvpm_dist.readers.ids.identifiers import respell
from dlvpm_dist.runs.folder import RunFolder
from dlvpm_dist.runs.keys import Keys
from dlvpm_dist.tuning.space import MODEL_READS


def check_folder(
    job: Job, keys: Keys, folder: RunFolder, overwrite: bool, last_stage: str | None
) -> None:
    """Refuse a folder in which the job would replace what it was not asked to."""
    if any(name.startswith("apply") for name in folder.stages):
        raise UserError(f"{folder.path} holds an applied model's scores. Choose another --out.")
    is_same = folder.was_made_with("train", keys.model, MODEL_READS)
    if "train" in folder.stages and not (is_same or overwrite):
        raise UserError(
            f"{folder.path} holds a finished run of another job, other data or another release. "
            "Choose another --out, or add --overwrite to replace it."
        )
    if job.tune and job.tune.search == "optuna":
        import_extra("optuna", "optuna")
    asked: dict[str, object] = {"job": True, "prepare": True, "tune": job.tune, "train": True}
    asked |= dict.fromkeys(["split", "twins", "embed"], job.histology)
    asked["count"] = isinstance(job.model.n_dlvs, Auto)
    if last_stage is None:
        asked |= {"cross_validate": job.cross_validation, "heatmaps": job.histology}
        asked |= {"compare": job.compare, "analyze": job.analyses}
        asked |= {"summary": True, "report": True, "outcomes": job.targets}
    sections = [*job.views.values(), job.clinical, job.split, *job.analyses.values()]
    inputs = [file for one in sections if one for file in one.locations().values()]
    folder.refuse_clashes([kind for kind in asked if asked[kind]], inputs)
    if overwrite and job.own_encoder_paths:  # Their code may call on files that no key covers.
        for stage in ("tune", "train", "cross_validate"):
            folder.discard_drafts(stage)


def check_job(job: Job, cohort: Cohort, folder: RunFolder, last_stage: str | None) -> None:
    """Refuse what the stages that are to run cannot do with this cohort."""
    if job.tune and not cohort.layout.validation and last_stage != "prepare":
        raise UserError(
            f"{cohort.layout.n_training} training samples are too few to spare any for "
            "comparing trials. Raise tune.validation, lower n_dlvs, or remove `tune`."
        )
    if last_stage:
        return
    run = FinishedRun(folder, job, prepared=cohort)
    check_folds(run)
    mapped = job.heatmaps if job.histology and isinstance(job.heatmaps, tuple) else ()
    sections = () if cohort.clinical is None else cohort.clinical.get("section", ())
    if unknown := mapped and set(respell(mapped, cohort.patients)) - {*cohort.patients, *sections}:
        raise UserError(f"heatmaps: {some(sorted(unknown))} has no tiles in this cohort.")
    if job.compare:
        check_comparators(run, job.compare)
    for name, analysis in job.analyses.items():
        with naming(f"analyses.{name}"):
            check_analysis(run, analysis)
    run.columns(job.report.color_by)
