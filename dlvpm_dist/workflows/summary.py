"""The tables behind every report, worked out once for a model and kept in `summary/`."""

from typing import Any

import numpy as np
import pandas as pd
import safetensors.numpy

from dlvpm_dist import __version__, storage
from dlvpm_dist.analysis.held_out import Estimate, confound_leakage, edge_correlations
from dlvpm_dist.analysis.scores import Scores
from dlvpm_dist.baselines.problem import Scorer, projection_scorer, scores_of
from dlvpm_dist.config.edges import Edge
from dlvpm_dist.data.score_table import dlv_names, read_parquet
from dlvpm_dist.report.table_files import write_table
from dlvpm_dist.workflows.analyses import Tables
from dlvpm_dist.workflows.fingerprints import fingerprint
from dlvpm_dist.workflows.finished_run import LINEAR_START, FinishedRun

_MOST_PATIENTS_FOR_LEAKAGE = 5000
_MOST_INFLUENCES = 2**26


def summary_tables(run: FinishedRun) -> Tables:
    """`overall`, `edges` and `dlvs` if patients are held out; `leakage` if there are confounds."""
    key, folder = fingerprint(run.folder.key_of("train"), __version__), run.location("summary")
    if not run.metrics["test"]["edges"]:
        return {}
    if not run.folder.is_done("summary", key):
        tables = _agreement(run)
        if (confounds := run.confounds()) is not None:
            leakage = confound_leakage(run.scores("test", _MOST_PATIENTS_FOR_LEAKAGE), confounds)
            tables |= {"leakage": leakage} if len(leakage) else {}
        with run.folder.stage("summary", key, ["summary"], made_from=["train"]):
            for name, table in tables.items():
                write_table(folder, name, table)
    files = (file for file in storage.list_files(folder) if file.endswith(".parquet"))
    return {f.removesuffix(".parquet"): read_parquet(storage.join(folder, f)) for f in files}


def _agreement(run: FinishedRun) -> Tables:
    cohort, views, tested = run.cohort, run.views(), run.metrics["test"]["edges"]
    test = range(cohort.layout.n_training, cohort.layout.n_patients)
    ours = _stacked(run.scores("test"), views, cohort.patients[test.start :])
    linear = scores_of(_linear_baseline(run), cohort, test)
    edges = [Edge(edge["views"][0], edge["views"][1], edge["weight"]) for edge in tested]
    weights, dlvs = [edge.weight for edge in edges], dlv_names(ours.shape[2])
    stride = -(-len(test) * len(edges) * len(dlvs) // _MOST_INFLUENCES)
    (plain, free), (linear_plain, linear_free) = (
        [edge_correlations(scores[:, ::stride], views, edges, free) for free in (False, True)]
        for scores in (ours, linear)
    )
    pairs = pd.DataFrame([(*e["views"], e["patients"]) for e in tested], columns=["a", "b", "n"])
    pairs = pairs.rename(columns={"n": "patients"})
    by_edge = Estimate(*(part.swapaxes(0, 1) for part in free)).mean()
    by_dlv, linear_by_dlv = free.mean(weights), linear_free.mean(weights)
    gain = by_dlv.minus(linear_by_dlv).mean()
    overall = _columns(by_dlv.mean(), linear_by_dlv.value.mean())
    overall |= dict(zip(("gain_low", "gain_high"), gain.bounds(False), strict=True))
    trained = run.metrics["training"]["edges"]
    training = np.average(
        [e["redundancy_free"] for e in trained], 0, [e["weight"] for e in trained]
    )
    return {
        "overall": pd.DataFrame(overall).assign(
            gain=gain.value, patients=len(test), linear_training_patients=len(cohort.sample)
        ),
        "edges": pairs.assign(**_columns(by_edge, linear_free.value.mean(1))),
        "dlvs": pd.DataFrame({"dlv": dlvs, **_columns(by_dlv, linear_by_dlv.value)}).assign(
            training=training, edges_above_zero=(free.bounds()[0] > 0).sum(0), edges=len(edges)
        ),
        "correlations": pairs.merge(pd.Series(dlvs, name="dlv"), "cross").assign(
            **_columns(plain, linear_plain.value)
        ),
    }


def _linear_baseline(run: FinishedRun) -> Scorer:
    if run.has(LINEAR_START):
        weights = safetensors.numpy.load(storage.read_bytes(run.location(LINEAR_START)))
        return projection_scorer(run.cohort.sample, [weights[view] for view in run.views()])
    from dlvpm_dist.baselines.classical import ridge_scorer

    return ridge_scorer(run.cohort.sample, run.job)


def _columns(estimate: Estimate, linear: np.ndarray) -> dict[str, Any]:
    values = estimate.value, *estimate.bounds(), linear
    return dict(zip(("r", "low", "high", "linear"), map(np.ravel, values), strict=True))


def _stacked(scores: Scores, views: list[str], patients: list[str]) -> np.ndarray:
    nobody = next(iter(scores.values()))[:0]
    return np.stack([scores.get(view, nobody).reindex(patients).to_numpy() for view in views])
