"""The tables behind every report: how well the views agree, and which DLVs hold up."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import safetensors.numpy

from dlvpm_dist import storage
from dlvpm_dist.analysis.base import Tables
from dlvpm_dist.analysis.finished_run import LINEAR_START, FinishedRun
from dlvpm_dist.analysis.influence import Estimate, edge_correlations
from dlvpm_dist.analysis.leakage import confound_leakage
from dlvpm_dist.analysis.scores import consensus_scores
from dlvpm_dist.analysis.verdicts import MOST_INFLUENCES, judge_run
from dlvpm_dist.baselines.problem import Scorer, projection_scorer, scores_of, training_shards
from dlvpm_dist.data.score_table import dlv_names
from dlvpm_dist.maths.agreement import Agreement
from dlvpm_dist.readers.ids.headings import looks_like_batch

if TYPE_CHECKING:
    from dlvpm_dist.training.worker import Trainer

_MOST_PATIENTS_FOR_LEAKAGE = 5000
_MOST_COLUMNS_TRIED, _MOST_LEVELS, _MOSTLY = 200, 300, 0.5


def summary_tables(run: FinishedRun, train: Trainer) -> Tables:
    """Give `overall`, `edges`, `dlvs` and `correlations`, and any `leakage` and `batches`."""
    tables = _agreement(run, _linear_baseline(run, train)) | {"batches": _batches(run)}
    if (confounds := run.confounds()) is not None:
        test = run.scores("test", most=_MOST_PATIENTS_FOR_LEAKAGE)
        tables["leakage"] = confound_leakage(test, confounds)
    return {name: table for name, table in tables.items() if len(table)}


def _batches(run: FinishedRun) -> pd.DataFrame:
    """Find the clinical columns, other than the confounds, that explain most of some DLV."""
    if run.clinical is None:
        return pd.DataFrame()
    dlvs = consensus_scores(run.scores(*run.unguided_splits, most=_MOST_PATIENTS_FOR_LEAKAGE))
    table = run.clinical.drop(columns=run.cohort.confounds.columns).reindex(dlvs.index)
    is_batch = pd.Series({name: looks_like_batch(name) for name in table}, dtype=bool)
    candidates = {}
    for name in is_batch.sort_values(ascending=False, kind="stable").index[:_MOST_COLUMNS_TRIED]:
        if 2 <= table[name].nunique() <= min(_MOST_LEVELS, len(table) / 3):
            candidates[name] = table[name].astype("category")
        elif is_batch[name] and (values := pd.to_numeric(table[name], errors="coerce")).any():
            candidates[name] = values
    found = confound_leakage({"": dlvs}, pd.DataFrame(candidates))
    if found.empty:
        return found
    found = found[(found["adjusted_r2"] >= _MOSTLY) & (found["p"] < 0.01 / len(found))]
    found = found.drop(columns="view").rename(columns={"confound": "column"})
    return found.assign(batch_like=found["column"].map(is_batch))


def _agreement(run: FinishedRun, baseline: Scorer) -> Tables:
    cohort, views, test = run.cohort, run.views(), run.cohort.layout.test
    ours = run.for_headlines(run.stacked(test))
    linear = run.for_headlines(scores_of(baseline, cohort, test))
    matched, linear_matched = (Agreement.of(each, views, run.job.paths) for each in (ours, linear))
    edges, dlvs = matched.edges, dlv_names(ours.shape[2])
    weights = [edge.weight for edge in edges]
    stride = math.ceil(len(test) * len(edges) * len(dlvs) / MOST_INFLUENCES)
    (plain, free), (linear_plain, linear_free) = (
        [edge_correlations(scores[:, ::stride], views, edges, free) for free in (False, True)]
        for scores in (ours, linear)
    )
    verdicts = run.cached(judge_run)
    assert verdicts is not None
    pairs = pd.DataFrame([edge[:2] for edge in edges], columns=["a", "b"])
    pairs["patients"] = matched.patients
    by_edge = Estimate(*(part.swapaxes(0, 1) for part in free)).mean()
    by_dlv, linear_by_dlv = free.mean(weights), linear_free.mean(weights)
    gain = by_dlv.minus(linear_by_dlv).mean()
    overall = _columns(by_dlv.mean(), linear_by_dlv.value.mean())
    overall |= dict(zip(("gain_low", "gain_high"), gain.bounds(False), strict=True))
    trained = run.metrics["training"]["edges"]
    training = np.average(
        [e["redundancy_free"] for e in trained], 0, [e["weight"] for e in trained]
    )
    bits = {"bits": matched.bits_interval(), "bits_gain": matched.bits_interval(linear_matched)}
    for name, values in bits.items():
        overall |= dict(zip((name, f"{name}_low", f"{name}_high"), values, strict=True))
    return {
        "overall": pd.DataFrame(overall).assign(
            gain=gain.value,
            foscttm=matched.foscttm,
            linear_bits=linear_matched.bits,
            linear_foscttm=linear_matched.foscttm,
            patients=int((~np.isnan(ours[..., 0])).any(0).sum()),
            linear_training_patients=run.metrics.get(
                "linear_training_patients", len(cohort.sample)
            ),
        ),
        "edges": pairs.assign(
            **_columns(by_edge, linear_free.value.mean(1)),
            bits=matched.edge_bits,
            foscttm=matched.edge_foscttm,
        ),
        "dlvs": pd.DataFrame({"dlv": dlvs, **_columns(by_dlv, linear_by_dlv.value)}).assign(
            training=training, **verdicts
        ),
        "correlations": pairs.merge(pd.Series(dlvs, name="dlv"), "cross").assign(
            **_columns(plain, linear_plain.value)
        ),
    }


def _linear_baseline(run: FinishedRun, train: Trainer) -> Scorer:
    if run.has(LINEAR_START):
        stored = safetensors.numpy.load(storage.read_bytes(run.location(LINEAR_START)))
        weights = [stored[view] for view in run.views()]
    else:
        from dlvpm_dist.baselines.classical import linear_weights

        weights = linear_weights(run.cohort, run.job, train)
    # With no confounds there is only a mean to remove, and no figure depends on it.
    cohort = run.cohort
    training = training_shards(cohort) if cohort.layout.n_confounds else [cohort.sample]
    return projection_scorer(training, weights, cohort.shards.confound_mask)


def _columns(estimate: Estimate, linear: np.ndarray) -> dict[str, Any]:
    values = estimate.value, *estimate.bounds(), linear
    return dict(zip(("r", "low", "high", "linear"), map(np.ravel, values), strict=True))
