"""The report stage: report.html and its figures, from whatever the folder holds."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import PurePosixPath

import pandas as pd

from dlvpm_dist import storage
from dlvpm_dist.analysis.comparison import comparison_section
from dlvpm_dist.analysis.factors import dlv_cards, factor_table, feature_tables
from dlvpm_dist.analysis.finished_run import DLV_COUNT, OUT_OF_FOLD, FinishedRun, patients_of
from dlvpm_dist.analysis.registry import ANALYSES
from dlvpm_dist.analysis.sample_map import sample_map
from dlvpm_dist.analysis.scores import consensus_scores
from dlvpm_dist.analysis.summary import summary_tables
from dlvpm_dist.analysis.verdicts import VERDICTS, holding_edges
from dlvpm_dist.compute import Compute
from dlvpm_dist.console.messages import now_doing, say
from dlvpm_dist.data.score_table import read_parquet, write_parquet
from dlvpm_dist.pipeline.analyze import section_of
from dlvpm_dist.pipeline.compare import COMPARISON
from dlvpm_dist.report.page import figure_files, render
from dlvpm_dist.report.parts import Picture, Section
from dlvpm_dist.report.sections import answer, patients, training
from dlvpm_dist.report.sections.new_cohort import new_cohort
from dlvpm_dist.report.table_files import write_table
from dlvpm_dist.report.wording import counted, counted_dlvs, listing
from dlvpm_dist.runs.folder import Draft
from dlvpm_dist.tracking.tracker import Tracker
from dlvpm_dist.tuning.space import TRIALS

REPORT = "report.html"
_SHOWN = ["scores.parquet", "summary", "cross_validation", "comparison", "analyses", "heatmaps"]
_SHOWN += ["outcomes", DLV_COUNT]
_MOST_DOTS = 1500
_MOST_PICTURES, _MOST_PICTURE_BYTES = 24, 6 * 2**20


def report(
    run: FinishedRun, color_by: Sequence[str], compute: Compute, tracker: Tracker | None = None
) -> None:
    now_doing("Writing the report")
    if not run.applied:
        run.folder.ensure("factors", None, partial(_write_factors, run), ["scores.parquet"])
    summary, title = _summary(run, compute), storage.base_name(run.folder.path)

    def build(draft: Draft) -> None:
        draft.clear()
        sections = report_sections(run, color_by)
        for file, figure in figure_files(sections).items():
            storage.write_bytes(draft.location(file), figure.markup.encode())
            if tracker and not figure.patient_level:
                tracker.text(file.removeprefix("report/"), figure.markup)
        page = render(title, _subtitle(run), sections)
        storage.write_bytes(draft.location(REPORT), page.encode())

    run.folder.ensure("report", (color_by, title), build, _SHOWN)
    if summary:
        say(f"\n{answer.answer(run.views(), summary).finding}")
    for section in _outcomes(run).values():
        say(f"\n{section.finding}")
    run.folder.after_publishing(lambda: say(f"\nThe report is {run.location(REPORT)}"))


def report_sections(run: FinishedRun, color_by: Sequence[str]) -> dict[str, Section]:
    """Make the sections from what the folder holds."""
    summary = _tables_in(run, "summary")
    summary = summary if "overall" in summary else {}
    first = _of_new_cohort(run) if run.applied else _of_training(run, summary)
    return first | _of_results(run, summary, color_by)


def _write_factors(run: FinishedRun, draft: Draft) -> None:
    write_parquet(draft.location("factors.parquet"), factor_table(run))
    for name, table in feature_tables(run).items():
        write_table(draft.location("summary"), name, table)


def _summary(run: FinishedRun, compute: Compute) -> dict[str, pd.DataFrame]:
    """Keep the tables behind the report's answer, which needs held-out samples."""
    if run.applied or not run.metrics["test"]["edges"]:
        return {}

    def build(draft: Draft) -> None:
        for name, table in summary_tables(run, compute.train).items():
            write_table(draft.location("summary"), name, table)

    def build_map(draft: Draft) -> None:
        if len((factors := _holding_factors(run)).columns):
            write_table(
                draft.location("summary"), "map", sample_map(factors, run.seed).reset_index()
            )

    run.folder.ensure("summary", None, build, ["scores.parquet", OUT_OF_FOLD])
    run.folder.ensure("map", None, build_map, ["factors.parquet", VERDICTS])
    return _tables_in(run, "summary")


def _holding_factors(run: FinishedRun) -> pd.DataFrame:
    factors = read_parquet(run.location("factors.parquet")).set_index("sample")
    return factors.loc[
        factors["split"].isin(run.unguided_splits), list(run.remembered(holding_edges) or ())
    ]


def _outcomes(run: FinishedRun) -> dict[str, Section]:
    if not (tables := _tables_in(run, "outcomes")):
        return {}
    from dlvpm_dist.analysis.outcomes import outcome_section

    return {"outcomes": outcome_section(tables, run.applied)}


def _tables_in(run: FinishedRun, folder: str) -> dict[str, pd.DataFrame]:
    files = (PurePosixPath(file) for file in run.folder.files(folder))
    return {f.stem: read_parquet(run.location(str(f))) for f in files if f.suffix == ".parquet"}


def _of_new_cohort(run: FinishedRun) -> dict[str, Section]:
    return _outcomes(run) | {"cohort": new_cohort(run.read_json("apply.json"))}


def _of_training(run: FinishedRun, summary: Mapping[str, pd.DataFrame]) -> dict[str, Section]:
    views, metrics = run.views(), run.metrics
    first = (
        answer.answer(views, summary) if summary else answer.untested(views, metrics["training"])
    )
    if run.has(DLV_COUNT):
        first = replace(first, finding=f"{first.finding} {counted_dlvs(run.read_json(DLV_COUNT))}")
    sections = {"answer": first} | _outcomes(run)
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
    labels = run.columns(color_by or _telling_labels(run))
    sections = {"samples": _scatter_plots(run, labels)}
    if "map" in summary:
        places = summary["map"].set_index("sample")
        sections["map"] = patients.map_section(
            places, _holding_factors(run), labels, run.job.is_guided
        )
    if "leakage" in summary:
        sections["leakage"] = patients.leakage(summary["leakage"])
    for name in ANALYSES:
        if f"analyze.{name}" in run.folder.stages:
            sections[name] = section_of(run, name)
    if run.has("heatmaps/index.json"):
        sections["heat-maps"] = _heat_maps(run)
    return sections


def _telling_labels(run: FinishedRun) -> list[str]:
    if run.clinical is None:
        return []
    dlvs = run.scores("train", most=_MOST_DOTS) or run.scores("test", most=_MOST_DOTS)
    confounds = run.confounds()
    candidates = run.clinical.drop(columns=[] if confounds is None else confounds.columns)
    return patients.telling_labels(consensus_scores(dlvs), candidates)


def _scatter_plots(run: FinishedRun, labels: pd.DataFrame) -> Section:
    is_tested = run.applied or run.metrics["test"]["edges"]
    who = ("new" if run.applied else "held-out") if is_tested else "training"
    dlvs = run.scores("test" if is_tested else "train", most=_MOST_DOTS)
    return patients.scatter_plots(consensus_scores(dlvs), labels, who)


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


def _subtitle(run: FinishedRun) -> str:
    views = listing(run.views(), 12)
    if run.applied:
        count = counted(len(patients_of(run.scores("test"))), "sample")
        return f"A trained path model, applied to {views} of {count}."
    dlvs = counted(len(run.dlv_names), "DLV")
    count = counted(run.cohort.layout.n_patients, "sample")
    return f"A deep latent variable path model of {views}, with {dlvs}, from {count}."
