"""Methods side by side on the same held-out samples, with a paired bootstrap."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from dlvpm_dist.analysis import reconstruction
from dlvpm_dist.analysis.design import Adjustment, confound_matrix
from dlvpm_dist.analysis.finished_run import FinishedRun
from dlvpm_dist.analysis.resampling import block_sizes, paired_summary, require_draws, row_groups
from dlvpm_dist.analysis.scores import Edges, Scores, shared_patients, view_scores
from dlvpm_dist.config.comparators import OURS, method_title
from dlvpm_dist.data.score_table import frames_by_view
from dlvpm_dist.errors import UserError
from dlvpm_dist.maths.agreement import Agreement
from dlvpm_dist.maths.metrics import redundancy_free_correlations
from dlvpm_dist.report import charts
from dlvpm_dist.report.parts import Figure, Section, Table
from dlvpm_dist.report.wording import intervals, listing, numbers

_MATCHING = ["bits", "bits_difference", "bits_difference_low", "bits_difference_high", "foscttm"]
_MOST_PATIENTS_RESAMPLED = 5000


def comparison_table(
    run: FinishedRun, fits: dict[str, dict[str, Any]], resamples: int
) -> pd.DataFrame:
    """Set ours beside the comparators, from what is known of each one's fit."""
    ours = {"fit_seconds": run.metrics.get("fit_seconds", np.nan), "note": ""}
    fits = {OURS: ours | {"training_patients": run.cohort.layout.n_training}} | fits
    fitted = [method for method, facts in fits.items() if "fit_seconds" in facts]
    edges = run.metrics["test"]["edges"]
    if not edges:
        raise UserError("compare: too few test samples have both views of any edge.")
    test, views = run.cohort.layout.test, run.views()
    held_out = {method: run.for_headlines(run.stacked(test, method)) for method in fitted}
    resampled = slice(0, len(test), math.ceil(len(test) / _MOST_PATIENTS_RESAMPLED))
    samples = run.cohort.patients[test.start : test.stop][resampled]
    scores = {m: frames_by_view(each[:, resampled], views, samples) for m, each in held_out.items()}
    pairs, weights = [edge["views"] for edge in edges], [edge["weight"] for edge in edges]
    table = compare_methods(scores, pairs, None, resamples, run.seed, weights).set_index("method")
    table = table.join(
        _matching({m: Agreement.of(s, views, run.job.paths) for m, s in held_out.items()})
    )
    table = table.join(reconstruction.variance_explained(run, fitted))
    if run.job.targets:  # Other jobs need no torch.
        from dlvpm_dist.analysis.target_comparison import target_accuracies

        table = table.join(target_accuracies(run, fitted))
    facts = pd.DataFrame(list(fits.values()), pd.Index(list(fits), name="method"))
    return table.reindex(facts.index).join(facts[sorted(facts)]).reset_index()


def _matching(agreements: dict[str, Agreement]) -> pd.DataFrame:
    """Each method's bits and FOSCTTM, and its difference in bits from ours."""
    rows = {
        method: [
            *own.bits_interval(),
            *([np.nan] * 3 if method == OURS else own.bits_interval(agreements[OURS])),
            own.foscttm,
        ]
        for method, own in agreements.items()
    }
    columns = [
        f"{name}{end}" for name in ("bits", "bits_difference") for end in ("", "_low", "_high")
    ]
    return pd.DataFrame.from_dict(rows, "index", columns=[*columns, "foscttm"])


def comparison_columns(table: pd.DataFrame) -> dict[str, list[str]]:
    table = table.reindex(
        columns=table.columns.union(_MATCHING + reconstruction.COLUMNS, sort=False)
    )
    fewer = table["training_patients"] < table["training_patients"].iloc[0]
    sampled = table["training_patients"].map(" Fitted on {:,.0f} samples.".format).where(fewer, "")
    return {
        "Method": [method_title(method) for method in table["method"]],
        "Bits": numbers(table["bits"]),
        "Difference in bits": intervals(table, "bits_difference", "bits_difference_"),
        "FOSCTTM": numbers(table["foscttm"], 4),
        "Held-out correlation": intervals(table, "score", digits=3),
        "Variance explained": numbers(table["variance_explained"], 3),
        "From other views": numbers(table["variance_from_other_views"], 3),
        "Predicting a view, mean r": numbers(table["view_prediction"], 3),
        **{f"P{name[1:]}": numbers(own) for name, own in table.filter(regex="^predicts ").items()},
        "Fit, seconds": numbers(table["fit_seconds"], 1),
        "Notes": list(table["note"] + sampled),
    }


def comparison_section(table: pd.DataFrame) -> Section:
    # A comparison that was stored at format version 1 has correlations alone.
    by, gap, unit = (
        ("bits", "bits_difference", "bits")
        if "bits" in table
        else ("score", "difference", "correlation")
    )
    table = pd.concat([table[:1], table[1:].sort_values(by, ascending=False)])
    titles, differences = (
        table["method"].map(method_title),
        table[[gap, f"{gap}_low", f"{gap}_high"]],
    )
    behind, ahead = table[f"{gap}_high"] < 0, table[f"{gap}_low"] > 0
    verdicts = {"is clearly below": ahead, "is clearly above": behind}
    verdicts["cannot be told apart from"] = table[gap].notna() & ~behind & ~ahead
    sentences = [
        f"In {unit}, DLVPM {v} {listing(titles[m], 9)}." for v, m in verdicts.items() if m.any()
    ]
    for column, what in zip(
        reconstruction.COLUMNS, ("", " from the other views alone"), strict=False
    ):
        if column in table:
            best, ours = table[column].idxmax(), table[column].iloc[0]
            beside = "" if best == table.index[0] else f", and DLVPM {ours:.1%}"
            sentences.append(
                f"{titles[best]} explains the most variance{what}: "
                f"{table[column][best]:.1%}{beside}."
            )
    scores = table[["score", "low", "high"]].to_numpy()
    parts = [
        Figure(
            "Difference from DLVPM",
            charts.forest(titles, differences.to_numpy(), f"Difference in {unit}"),
        ),
        Figure("Held-out correlation", charts.forest(titles, scores, "Mean correlation", None)),
    ]
    return Section(
        "Other methods",
        " ".join(sentences),
        "All methods have the same samples, preprocessing and confound removal. Bits and "
        "correlation measure agreement between views, which is DLVPM's own aim; prefer bits, as a "
        "network can raise its correlation just by repeating a factor. Variance explained in "
        "held-out features is the aim of MOFA+ and the autoencoder. A probe or a survival analysis "
        "compares all on outcomes; the job's targets guide only DLVPM and its linear baseline. "
        "Differences are paired by sample, and leave "
        "out refitting. Times include each method's own tuning.",
        [*parts, Table(comparison_columns(table))],
        basis=f"Based on {table['patients'].iloc[0]:,.0f} held-out test samples.",
        files=["comparison/comparison.csv"],
    )


def compare_methods(
    methods: Mapping[str, Scores],
    edges: Edges,
    confounds: pd.DataFrame | None = None,
    resamples: int = 2_000,
    seed: int = 0,
    weights: Sequence[float] | None = None,
) -> pd.DataFrame:
    """One row for each method: its `score`, and its `difference` from the first method.

    The score is the redundancy-free correlation, averaged over DLVs and, by their `weights`, edges.
    Every method and edge sees the same resamples. Intervals are 95% percentile intervals.
    """
    require_draws(resamples, "resamples")
    edges = list(edges)
    tables = [
        {f"{name}'s {v}": view_scores(scores, v) for v in edge for name, scores in methods.items()}
        for edge in edges
    ]
    if len({table.shape[1] for edge in tables for table in edge.values()}) != 1:
        raise UserError("Methods can be compared only at the same number of DLVs.")
    members = [shared_patients(edge) for edge in tables]
    patients = members[0].append(members[1:]).unique().sort_values()
    present = np.column_stack([patients.isin(member) for member in members])
    design = confound_matrix(confounds, patients)

    values = []  # for each edge, [2, methods, samples, dlvs]
    for edge, has in zip(tables, present.T, strict=True):
        stack = np.stack([table.reindex(patients).to_numpy(float) for table in edge.values()])
        stack[:, has] = Adjustment(design[has]).residuals(stack[:, has])
        values.append(stack.reshape(2, len(methods), *stack.shape[1:]))

    def score(rows: np.ndarray) -> np.ndarray:
        """[resamples, samples] gives [resamples, methods]."""
        per_edge = [
            redundancy_free_correlations(*pair[:, :, rows[:, has]]).mean(axis=-1).T
            for pair, has in zip(values, present.T, strict=True)
        ]
        return np.average(per_edge, axis=0, weights=weights)

    rng, groups, draws = np.random.default_rng(seed), row_groups(present), []
    for size in block_sizes(resamples, values[0].size):
        # Drawing among samples with the same views keeps each edge's sample size.
        rows = np.empty((size, len(patients)), int)
        for group in groups:
            rows[:, group] = rng.choice(group, (size, len(group)))
        draws.append(score(rows))
    table = paired_summary("score", score(np.arange(len(patients))[None])[0], np.concatenate(draws))
    table.insert(0, "method", list(methods))
    return table.assign(patients=len(patients))
