"""A run's account and figures, as the terminal shows them."""

from collections.abc import Mapping, Sequence
from typing import Any

from dlvpm_dist.console.messages import say, show_table

_MOST_DLVS_SHOWN, _MOST_INTERVALS_SHOWN, _MOST_TRIALS_SHOWN = 10, 5, 20
_DIGITS = {"bits": 2, "trained_bits": 2, "foscttm": 4}


def figure(value: float | None, name: str) -> str:
    """One of an agreement's figures, to the digits that mean something."""
    return "" if value is None else f"{value:.{_DIGITS.get(name, 3)}f}"


def show_account(account: Mapping[str, Sequence[str]]) -> None:
    for heading, notes in account.items():
        say("\n  ".join([heading, *notes]))
    say()


def show_metrics(metrics: Mapping[str, Any]) -> None:
    """Show the content of metrics.json."""
    split = "test" if metrics["test"]["edges"] else "training"
    edges = metrics[split]["edges"]
    shown = range(min(len(edges[0]["correlations"]), _MOST_DLVS_SHOWN))
    say("\nCorrelations on " + ("held-out test samples" if split == "test" else "training samples"))
    show_table(
        ["edge", "samples", *(f"dlv{n + 1}" for n in shown), "bits"],
        [
            [
                " - ".join(e["views"]),
                f"{e['patients']:,}",
                *(f"{e['correlations'][n]:.3f}" for n in shown),
                figure(e.get("bits"), "bits"),
            ]
            for e in edges
        ],
    )
    say()
    splits = [
        name for name in ("training", "validation", "test") if metrics.get(name, {}).get("edges")
    ]
    show_table(
        ["samples", "bits", "FOSCTTM", "score (redundancy-free)", "plain mean", "redundancy"],
        [[name, *_summary(metrics[name])] for name in splits],
    )
    if "validation" in metrics and not metrics["chosen"]["epochs"]:
        say(
            "In validation no trained network was clearly better than the closed form, so that is "
            "the model. To take the network all the same, set model.blend."
        )
    if split == "training":
        say("Too few samples were held out for a test, and training scores are optimistic.")


def _summary(agreement: Mapping[str, Any]) -> list[str]:
    redundancy = sum(agreement["redundancy"].values()) / len(agreement["redundancy"])
    names = ("bits", "foscttm", "score", "mean_correlation")
    return [*(figure(agreement.get(name), name) for name in names), f"{redundancy:.3f}"]


def show_trials(ranked: Sequence[Mapping[str, Any]]) -> None:
    rows = [
        [trial["name"], *map(str, trial["settings"].values()), trial["status"]]
        + [figure(trial[key], key) for key in ("trained_bits", "bits", "foscttm", "score")]
        for trial in ranked[:_MOST_TRIALS_SHOWN]
    ]
    say("\nTrials in validation, the best first. It is refitted on all training samples.")
    figures = ["the network's bits", "bits", "FOSCTTM", "correlation"]
    show_table(["trial", *ranked[0]["settings"], "outcome", *figures], rows)
    say()


def show_cross_validation(summary: Mapping[str, Any]) -> None:
    stability = summary["stability"][:_MOST_INTERVALS_SHOWN]
    cell = "{:.3f} ({:.2f} to {:.2f})".format
    rows = [
        [
            " - ".join(e["views"]),
            *map(cell, e["mean"][: len(stability)], e["low"], e["high"], strict=False),
        ]
        for e in summary["edges"]
    ]
    rows.append(["likeness to the main model", *(f"{value:.3f}" for value in stability)])
    fits = f"{summary['folds']} folds x {summary['repeats']}"
    say(f"\nCross-validated correlations ({fits}), with 95% intervals")
    show_table(["edge", *(f"dlv{n + 1}" for n in range(len(stability)))], rows)
    say(f"Cross-validated score: {cell(*summary['score'].values())}")
    say(f"Within a fold: {summary['bits']:.2f} bits, FOSCTTM {summary['foscttm']:.4f}")
    if summary["tuned_once"]:
        say("The settings were tuned once, on samples that the folds test: this may flatter them.")
