"""The answer: how well the views agree in held-out samples, and along which DLVs."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from dlvpm_dist.report import charts
from dlvpm_dist.report.diagrams import chord_diagram, path_diagram
from dlvpm_dist.report.parts import MOST_DLVS_SHOWN, MOST_ROWS_SHOWN, Figure, Part, Section, Table
from dlvpm_dist.report.wording import (
    dlv_listing,
    dlv_title,
    interval,
    intervals,
    listing,
    number,
    numbers,
)

_EVERY, _SOME, _COPY, _NONE = (
    "yes",
    "yes, but not on every edge",
    "no: a function of earlier DLVs",
    "no",
)
_SAME_MODEL = 1e-3  # bits


def answer(views: Sequence[str], summary: Mapping[str, pd.DataFrame]) -> Section:
    overall, edges, dlvs = summary["overall"].iloc[0], summary["edges"], summary["dlvs"]
    verdicts = np.select(
        [dlvs["edges_above_zero"] == dlvs["edges"], dlvs["holds_up"], dlvs["repeats_earlier"]],
        [_EVERY, _SOME, _COPY],
        _NONE,
    )
    shown = dlvs.head(MOST_ROWS_SHOWN // 2)
    by_dlv = charts.forest(
        shown["dlv"].map(dlv_title),
        shown[["r", "low", "high"]].to_numpy(),
        "Mean correlation over the edges",
        marks={"linear baseline": shown["linear"], "the part that is new": shown["new"]},
        name="held out",
    )
    holding = {
        "DLV": dlvs["dlv"].map(dlv_title),
        "Holds up": verdicts.tolist(),
        "Held-out correlation": intervals(dlvs, "r"),
        "Of which new": numbers(dlvs["new"]),
        "Linear": numbers(dlvs["linear"]),
        "Training": numbers(dlvs["training"]),
        "Holds on edges": [f"{n} of {dlvs['edges'][0]}" for n in dlvs["edges_above_zero"]],
    }
    if "returns" in dlvs:
        pairs = zip(dlvs["returns"], numbers(dlvs["likeness"]), strict=True)
        holding["Returns between folds"] = [f"{'yes' if yes else 'no'} ({r})" for yes, r in pairs]
    judged = "out of fold, in all samples" if "returns" in dlvs else "in the test samples"
    by_edge = {
        "Edge": _edge_names(edges),
        "Samples": [f"{count:,}" for count in edges["patients"]],
        "Held-out correlation": intervals(edges, "r", digits=3),
        "Linear": numbers(edges["linear"], 3),
        "Bits": numbers(edges["bits"]),
        "FOSCTTM": numbers(edges["foscttm"], 4),
    }
    return Section(
        "The answer",
        f"In {overall['patients']:,.0f} samples that the model never saw, the linked views agree "
        f"with a mean correlation of {interval(overall.r, overall.low, overall.high, 3)} and "
        f"share {interval(overall.bits, overall.bits_low, overall.bits_high)} bits, with a FOSCTTM "
        f"of {number(overall.foscttm, 4)}. "
        f"{_against_linear(overall)} {_holding_up(dlvs['dlv'], verdicts)}"
        f"{_not_returning(dlvs)}{_explained_by(summary.get('batches'))}",
        "A deep latent variable (DLV) is a score that each view gives a sample, trained to agree "
        "with the linked views' scores. Each line of the diagram shows that agreement, averaged "
        "over the DLVs, with its 95% interval. Bits say how far one view's DLVs pick out the same "
        "sample in another: each bit halves the candidates. FOSCTTM is the share of samples that "
        "lie closer than the true match, so 0 is best and 0.5 is chance. A DLV holds up if it "
        "correlates, and a third or more of that is no function of the earlier DLVs, allowing "
        f"for all the DLVs and edges tested. That is judged {judged}, and the analyses speak only "
        "of those that do. The linear baseline is a tuned ridge path model of "
        f"{overall['linear_training_patients']:,.0f} training samples.",
        [
            Figure("The path model in held-out samples", path_diagram(views, edges)),
            Figure("Which DLVs hold up", by_dlv),
            Table(holding),
            Table(by_edge, "Each edge", folded=True),
        ],
        files=[f"summary/{name}.csv" for name in ("overall", "edges", "dlvs")],
    )


def untested(views: Sequence[str], training: Mapping[str, Any]) -> Section:
    """For a run with too few test samples. `training` is that part of metrics.json."""
    rows = [(*edge["views"], np.mean(edge["redundancy_free"])) for edge in training["edges"]]
    edges = pd.DataFrame(rows, columns=["a", "b", "r"])
    return Section(
        "The answer",
        "Too few samples were held out to test this model. Its mean correlation in training "
        f"samples is {number(training['score'], 3)}, which is optimistic.",
        "A flexible model can make any views agree in the samples that it was fitted on. Set "
        "split.test or cross_validation to learn how well they really agree.",
        [Figure("The path model in training samples", path_diagram(views, edges))],
    )


def chords(views: Sequence[str], correlations: pd.DataFrame) -> Section:
    dlvs = correlations["dlv"].unique()[:MOST_DLVS_SHOWN]
    pages = {dlv_title(dlv): correlations[correlations["dlv"] == dlv] for dlv in dlvs}
    parts: list[Part] = [Figure(title, chord_diagram(views, page)) for title, page in pages.items()]
    columns = {title: intervals(page, "r") for title, page in pages.items()}
    names = _edge_names(next(iter(pages.values())))
    return Section(
        "Each DLV's links",
        "",
        "A ribbon joins two linked views, and its width is their correlation on that DLV in "
        "held-out samples. A grey ribbon's interval reaches zero.",
        [*parts, Table({"Edge": names, **columns}, "The correlations", folded=True)],
        files=["summary/correlations.csv"],
    )


def cross_validation(summary: Mapping[str, Any]) -> Section:
    """`summary` is the content of cross_validation/summary.json."""

    edges, score = summary["edges"], summary["score"]
    columns = {"Edge": [" \N{EN DASH} ".join(edge["views"]) for edge in edges]}
    for n in range(min(len(edges[0]["mean"]), MOST_DLVS_SHOWN) if edges else 0):
        columns[f"DLV {n + 1}"] = [interval(e["mean"][n], e["low"][n], e["high"][n]) for e in edges]
    likeness = numbers(summary["stability"][: len(columns) - 1])
    columns["Edge"].append("Likeness to the main model")
    for title, value in zip(list(columns)[1:], likeness, strict=True):
        columns[title].append(value)
    repeated = f", repeated {summary['repeats']} times" if summary["repeats"] > 1 else ""
    matched = ""
    if "bits" in summary:
        matched = (
            f" Within a fold, the views share {number(summary['bits'])} bits, with a FOSCTTM of "
            f"{number(summary['foscttm'], 4)}."
        )
    return Section(
        "Cross-validation",
        f"Over {summary['folds']} folds{repeated}, the mean held-out correlation is "
        f"{interval(score['mean'], score['low'], score['high'], 3)}.{matched}",
        "The whole pipeline is refitted for each fold, so every sample is tested once in each "
        "repeat, and the result does not rest on one split. Likeness is the mean correlation of "
        "the folds' DLVs with the main model's; a DLV returns if it is 0.7 or more.",
        [Table(columns)],
        files=["cross_validation/summary.json"],
    )


def _edge_names(edges: pd.DataFrame) -> pd.Series:
    return edges["a"] + " \N{EN DASH} " + edges["b"]


def _against_linear(overall: pd.Series) -> str:
    gain, low, high = overall[["bits_gain", "bits_gain_low", "bits_gain_high"]]
    if max(abs(low), abs(high)) < _SAME_MODEL:
        return "The model is the linear baseline itself."
    verdict = "is not clearly better or worse"
    if low > 0 or high < 0:
        verdict = f"does {'better' if gain > 0 else 'worse'}"
    return (
        f"A linear model has a correlation of {number(overall.linear, 3)} and "
        f"{number(overall.linear_bits)} bits: the deep model {verdict}, with a difference of "
        f"{interval(gain, low, high)} bits."
    )


def _holding_up(dlvs: pd.Series, verdicts: np.ndarray) -> str:
    if (verdicts == _NONE).all():
        return "No DLV holds up out of sample."
    if (verdicts == _EVERY).all():
        return "Every DLV holds up on every edge."
    outcomes = {
        _EVERY: ("holds up on every edge", "hold up on every edge"),
        _SOME: ("holds up, but not on every edge", "hold up, but not on every edge"),
        _COPY: ("is mostly a function of earlier DLVs", "are mostly functions of earlier DLVs"),
        _NONE: ("does not hold up out of sample", "do not hold up out of sample"),
    }
    clauses = []
    for verdict, phrases in outcomes.items():
        if len(names := dlvs[verdicts == verdict]):
            clauses.append(f"{dlv_listing(names)} {phrases[len(names) > 1]}")
    return "; ".join(clauses) + "."


def _not_returning(dlvs: pd.DataFrame) -> str:
    if "returns" not in dlvs or dlvs["returns"].all():
        return ""
    names = dlvs.loc[~dlvs["returns"], "dlv"]
    return (
        f" {dlv_listing(names)} {'do' if len(names) > 1 else 'does'} not return between folds: "
        "another sample of patients would give another factor there."
    )


def _explained_by(batches: pd.DataFrame | None) -> str:
    """Name, for each DLV, a batch that explains most of it, or else any such clinical column."""
    if batches is None:
        return ""
    best = (
        batches.sort_values(["batch_like", "adjusted_r2"], ascending=False).groupby("dlv").head(1)
    )
    sentences = ""
    for (column, is_batch), rows in best.groupby(["column", "batch_like"], sort=False):
        rows = rows.sort_index()
        shares = listing(f"{share:.0%}" for share in rows["adjusted_r2"])
        sentences += f" The column {column} explains most of {dlv_listing(rows['dlv'])} ({shares})"
        advice = ". It looks like a batch: unless it is biology, add it to `confounds`."
        sentences += advice if is_batch else "."
    return sentences
