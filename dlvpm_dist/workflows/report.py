"""The report stage: report.html and its figures, from whatever the folder holds."""

from collections.abc import Mapping, Sequence

import pandas as pd

from dlvpm_dist import __version__, storage
from dlvpm_dist.analysis.scores import consensus_scores
from dlvpm_dist.config.analyses import ANALYSES
from dlvpm_dist.data.score_table import read_parquet
from dlvpm_dist.report.page import FIGURES, figure_files, render
from dlvpm_dist.report.parts import Figure, Picture, Section
from dlvpm_dist.report.sections import answer, patients, training
from dlvpm_dist.report.sections.comparison import comparison
from dlvpm_dist.report.wording import counted, listing
from dlvpm_dist.workflows.analyze import section_of
from dlvpm_dist.workflows.fingerprints import fingerprint
from dlvpm_dist.workflows.finished_run import FinishedRun, patients_of
from dlvpm_dist.workflows.session import Session
from dlvpm_dist.workflows.summary import summary_tables
from dlvpm_dist.workflows.terminal import say

_MOST_DOTS = 1500
_MOST_PICTURES, _MOST_PICTURE_BYTES = 24, 6 * 2**20


def report(session: Session) -> None:
    for file, figure in write_report(FinishedRun.of(session)).items():
        if not figure.patient_level:
            name = file.removeprefix("report/")
            session.tracker.text(session.name, name, figure.svg.markup(figure.title))


def write_report(run: FinishedRun, color_by: Sequence[str] = ()) -> Mapping[str, Figure]:
    """Returns the figures by file, or none if the report was up to date."""
    color_by = color_by or (() if run.applied else run.job.report.color_by)
    summary = {} if run.applied else summary_tables(run)
    stages = {
        name: run.folder.key_of(name) for name in sorted(run.folder.stages.keys() - {"report"})
    }
    key, figures = fingerprint(stages, color_by, run.name, __version__), {}
    if not run.folder.is_done("report", key):
        sections = {} if run.applied else _of_training(run, summary)
        sections |= _of_results(run, summary, color_by)
        figures = figure_files(sections)
        with run.folder.stage("report", key, ["report.html", FIGURES], ["train", "apply"]):
            for file, figure in figures.items():
                storage.write_bytes(run.location(file), figure.svg.markup(figure.title).encode())
            page = render(run.name, _subtitle(run), sections)
            storage.write_bytes(run.location("report.html"), page.encode())
    if summary:
        say(f"\n{answer.answer(run.views(), summary).finding}")
    say(f"\nThe report is {run.location('report.html')}")
    return figures


def _of_training(run: FinishedRun, summary: Mapping[str, pd.DataFrame]) -> dict[str, Section]:
    views, metrics = run.views(), run.metrics
    first = (
        answer.answer(views, summary) if summary else answer.untested(views, metrics["training"])
    )
    sections = {"answer": first}
    if run.has(file := "cross_validation/summary.json"):
        sections["cross-validation"] = answer.cross_validation(
            storage.read_json(run.location(file))
        )
    if run.folder.key_of("compare"):
        table = read_parquet(run.location("comparison", "comparison.parquet"))
        sections["comparison"] = comparison(table)
    sections["cohort"] = training.cohort(run.cohort.account)
    history = storage.read_json(run.location("history.json"))
    sections["training"] = training.curves(history, metrics["chosen"])
    if run.has(file := "tuning/trials.json"):
        sections["sweep"] = training.sweep(storage.read_json(run.location(file)))
    if summary:
        sections["links"] = answer.chords(views, summary["correlations"])
    return sections


def _of_results(
    run: FinishedRun, summary: Mapping[str, pd.DataFrame], color_by: Sequence[str]
) -> dict[str, Section]:
    sections = {"samples": _scatter_plots(run, color_by)}
    if "leakage" in summary:
        sections["leakage"] = patients.leakage(summary["leakage"])
    for name in ANALYSES:
        if run.folder.key_of(f"analyze.{name}"):
            sections[name] = section_of(run, name)
    if run.has("heatmaps/index.json"):
        sections["heat-maps"] = _heat_maps(run)
    return sections


def _scatter_plots(run: FinishedRun, color_by: Sequence[str]) -> Section:
    test, train = run.scores("test", _MOST_DOTS), run.scores("train", _MOST_DOTS)
    if not color_by and run.clinical is not None:
        confounds = run.confounds()
        candidates = run.clinical.drop(columns=[] if confounds is None else confounds.columns)
        color_by = patients.telling_labels(consensus_scores(train or test), candidates)
    is_tested = run.applied or run.metrics["test"]["edges"]
    dlvs, who = (test, "held-out") if is_tested else (train, "training")
    return patients.scatter_plots(consensus_scores(dlvs), run.columns(color_by), who)


def _heat_maps(run: FinishedRun) -> Section:
    index, pictures, size = storage.read_json(run.location("heatmaps", "index.json")), [], 0
    for entry in index[:_MOST_PICTURES]:
        png = storage.read_bytes(run.location("heatmaps", entry["file"]))
        if (size := size + len(png)) <= _MOST_PICTURE_BYTES:
            pictures.append(Picture(entry["caption"], png))
    return Section(
        "Heat maps",
        "",
        "Each tile is scored alone and drawn in its place: red is high and blue is low. Galleries "
        "show the tiles at either end of a DLV.",
        pictures,
        basis=f"{len(pictures)} of {len(index)} pictures are shown; all are in heatmaps/.",
    )


def _subtitle(run: FinishedRun) -> str:
    views = listing(run.views(), 12)
    if run.applied:
        count = counted(len(patients_of(run.scores("test"))), "sample")
        return f"A trained path model, applied to {views} of {count}."
    dlvs = counted(run.score_table.filter(regex=r"^dlv\d+$").shape[1], "DLV")
    count = counted(run.cohort.layout.n_patients, "sample")
    return f"A deep latent variable path model of {views}, with {dlvs}, from {count}."
