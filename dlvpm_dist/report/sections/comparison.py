"""DLVPM beside other methods."""

import pandas as pd

from dlvpm_dist.config.analyses import method_title
from dlvpm_dist.report import charts
from dlvpm_dist.report.parts import Figure, Section, Table
from dlvpm_dist.report.wording import intervals, listing, numbers

_MATCHING = ["bits", "bits_difference", "bits_difference_low", "bits_difference_high", "foscttm"]


def comparison_columns(table: pd.DataFrame) -> dict[str, list[str]]:
    table = table.reindex(columns=table.columns.union(_MATCHING, sort=False))
    fewer = table["training_patients"] < table["training_patients"].iloc[0]
    sampled = table["training_patients"].map(" Fitted on {:,.0f} samples.".format).where(fewer, "")
    return {
        "Method": [method_title(method) for method in table["method"]],
        "Bits": numbers(table["bits"]),
        "Difference in bits": intervals(table, "bits_difference", "bits_difference_"),
        "FOSCTTM": numbers(table["foscttm"], 4),
        "Held-out correlation": intervals(table, "score", digits=3),
        "Fit, seconds": numbers(table["fit_seconds"], 1),
        "Notes": list(table["note"] + sampled),
    }


def comparison(table: pd.DataFrame) -> Section:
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
        "All methods have the same samples, preprocessing and confound removal. Judge by bits: a "
        "network can raise its correlation just by repeating a factor in bent form. Differences "
        "are paired by sample. Times include each method's own tuning. Intervals leave out "
        "refitting.",
        [*parts, Table(comparison_columns(table))],
        basis=f"Based on {table['patients'].iloc[0]:,.0f} held-out test samples.",
        files=["comparison/comparison.csv"],
    )
