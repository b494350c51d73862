"""DLVPM beside other methods."""

import pandas as pd

from dlvpm_dist.config.analyses import method_title
from dlvpm_dist.report import charts
from dlvpm_dist.report.parts import Figure, Section, Table
from dlvpm_dist.report.wording import intervals, listing, numbers


def comparison_columns(table: pd.DataFrame) -> dict[str, list[str]]:
    fewer = table["training_patients"] < table["training_patients"].iloc[0]
    sampled = table["training_patients"].map(" Fitted on {:,.0f} patients.".format).where(fewer, "")
    return {
        "Method": [method_title(method) for method in table["method"]],
        "Held-out score": intervals(table, "score", digits=3),
        "Difference from DLVPM": intervals(table, "difference", "difference_", 3),
        "Fit, seconds": numbers(table["fit_seconds"], 1),
        "Notes": list(table["note"] + sampled),
    }


def comparison(table: pd.DataFrame) -> Section:
    table = pd.concat([table[:1], table[1:].sort_values("score", ascending=False)])
    titles = table["method"].map(method_title)
    behind, ahead = table["difference_high"] < 0, table["difference_low"] > 0
    level = table["difference"].notna() & ~behind & ~ahead
    verdicts = {"scores clearly below": ahead, "scores clearly above": behind}
    verdicts["cannot be told apart from"] = level
    sentences = [f"DLVPM {v} {listing(titles[m], 9)}." for v, m in verdicts.items() if m.any()]
    scores = table[["score", "low", "high"]].to_numpy()
    parts = [Figure("Held-out score", charts.forest(titles, scores, "Mean correlation", None))]
    differences = table[["difference", "difference_low", "difference_high"]].to_numpy()
    parts.append(Figure("Difference from DLVPM", charts.forest(titles, differences, "Difference")))
    return Section(
        "Other methods",
        " ".join(sentences),
        "All methods have the same patients, preprocessing, confound removal and score. Every "
        "bootstrap resample is scored by them all, so differences are surer than the scores "
        "themselves. Times include each method's own tuning. Intervals leave out refitting.",
        [*parts, Table(comparison_columns(table))],
        basis=f"Based on {table['patients'].iloc[0]:,.0f} held-out test patients.",
        files=["comparison/comparison.csv"],
    )
