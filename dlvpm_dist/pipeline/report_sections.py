"""The sections of a report, from whatever the folder holds."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import PurePosixPath

import pandas as pd

from dlvpm_dist import storage
from dlvpm_dist.analysis.comparison import comparison_section
from dlvpm_dist.analysis.factors import dlv_cards
from dlvpm_dist.analysis.finished_run import DLV_COUNT, FinishedRun
from dlvpm_dist.analysis.registry import ANALYSES
from dlvpm_dist.analysis.scores import consensus_scores
from dlvpm_dist.analysis.verdicts import holding_edges
from dlvpm_dist.data.score_table import read_parquet
from dlvpm_dist.data.splits import SPLIT_UNIT
from dlvpm_dist.pipeline.analyze import section_of
from dlvpm_dist.pipeline.compare import COMPARISON
from dlvpm_dist.report.parts import Picture, Section
from dlvpm_dist.report.sections import answer, samples, training
from dlvpm_dist.report.sections.new_cohort import new_cohort
from dlvpm_dist.report.wording import counted_dlvs
from dlvpm_dist.tuning.space import TRIALS

_MOST_DOTS = 1500
_MOST_PICTURES, _MOST_PICTURE_BYTES = 24, 6 * 2**20


def report_sections(run: FinishedRun, color_by: Sequence[str]) -> dict[str, Section]:
    """Make the sections from what the folder holds."""
    summary = tables_in(run, "summary")
    summary = summary if "overall" in summary else {}
    first = _of_new_cohort(run) if run.applied else _of_training(run, summary)
    return first | _of_results(run, summary, color_by)


def holding_factors(run: FinishedRun) -> pd.DataFrame:
    factors = read_parquet(run.location("factors.parquet")).set_index("sample")
    return factors.loc[
        factors["split"].isin(run.unguided_splits), list(run.cached(holding_edges) or ())
    ]


def outcome_sections(run: FinishedRun) -> dict[str, Section]:
    if not (tables := tables_in(run, "outcomes")):
        return {}
    from dlvpm_dist.analysis.outcomes import outcome_section

    return {"outcomes": outcome_section(tables, run.applied)}


def tables_in(run: FinishedRun, folder: str) -> dict[str, pd.DataFrame]:
    files = (PurePosixPath(file) for file in run.folder.files(folder))
    return {f.stem: read_parquet(run.location(str(f))) for f in files if f.suffix == ".parquet"}


def _of_new_cohort(run: FinishedRun) -> dict[str, Section]:
    return outcome_sections(run) | {"cohort": new_cohort(run.read_json("apply.json"))}


def _of_training(run: FinishedRun, summary: Mapping[str, pd.DataFrame]) -> dict[str, Section]:
    views, metrics = run.views(), run.metrics
    first = (
        answer.answer(views, summary) if summary else answer.untested(views, metrics["training"])
    )
    if run.has(DLV_COUNT):
        first = replace(first, finding=f"{first.finding} {counted_dlvs(run.read_json(DLV_COUNT))}")
    sections = {"answer": first} | outcome_sections(run)
    if "variance_explained" in summary:
        files = {name: f"analyses/{name}/{name}.parquet" for name in ("gsea", "association")}
        linked = {name: read_parquet(run.location(f)) for name, f in files.items() if run.has(f)}
        sections["dlvs"] = dlv_cards({**summary, **linked})
    if run.has(file := "cross_validation/summary.json"):
        sections["cross-validation"] = answer.cross_validation(run.read_json(file))
    if run.has(COMPARISON):
        sections["comparison"] = comparison_section(read_parquet(run.location(COMPARISON)))
    sections["cohort"] = training.cohort(run.cohort.account)
    sections["training"] = training.curves(run.read_json("history.json"), metrics["chosen"])
    if run.has(TRIALS):
        sections["sweep"] = training.sweep(run.read_json(TRIALS))
    if summary:
        sections["links"] = answer.chords(views, summary["correlations"])
    return sections


def _of_results(
    run: FinishedRun, summary: Mapping[str, pd.DataFrame], color_by: Sequence[str]
) -> dict[str, Section]:
    labels = run.columns(color_by or _default_labels(run))
    sections = {"samples": _scatter_plots(run, labels)}
    if "map" in summary:
        embedding = summary["map"].set_index("sample")
        sections["map"] = samples.map_section(
            embedding, holding_factors(run), labels, run.job.is_guided
        )
    if "leakage" in summary:
        sections["leakage"] = samples.leakage(summary["leakage"])
    for name in ANALYSES:
        if f"analyze.{name}" in run.folder.stages:
            sections[name] = section_of(run, name)
    if run.has("heatmaps/index.json"):
        sections["heat-maps"] = _heat_maps(run)
    return sections


def _default_labels(run: FinishedRun) -> list[str]:
    if run.clinical is None:
        return []
    dlvs = run.scores("train", most=_MOST_DOTS) or run.scores("test", most=_MOST_DOTS)
    confounds = run.confounds()
    left_out = [SPLIT_UNIT, *([] if confounds is None else confounds.columns)]
    candidates = run.clinical.drop(columns=left_out, errors="ignore")
    return samples.most_associated_labels(consensus_scores(dlvs), candidates)


def _scatter_plots(run: FinishedRun, labels: pd.DataFrame) -> Section:
    is_tested = run.applied or run.metrics["test"]["edges"]
    who = ("new" if run.applied else "held-out") if is_tested else "training"
    dlvs = run.scores("test" if is_tested else "train", most=_MOST_DOTS)
    return samples.scatter_plots(consensus_scores(dlvs), labels, who)


def _heat_maps(run: FinishedRun) -> Section:
    index, pictures, size = run.read_json("heatmaps/index.json"), [], 0
    for entry in index[:_MOST_PICTURES]:
        png = storage.read_bytes(run.location(f"heatmaps/{entry['file']}"))
        if (size := size + len(png)) <= _MOST_PICTURE_BYTES:
            pictures.append(Picture(entry["caption"], png))
    return Section(
        "Heat maps",
        "",
        "Each tile or spot is scored alone and drawn in its place: red is high and blue is low. "
        "Any galleries show the tiles at either end of a DLV.",
        pictures,
        basis=f"{len(pictures)} of {len(index)} pictures are shown; all are in heatmaps/.",
    )
