"""How the model came about: the cohort, the training curves and the sweep."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from dlvpm_dist.report import charts
from dlvpm_dist.report.parts import MOST_ROWS_SHOWN, Figure, Notes, Part, Section, Table
from dlvpm_dist.report.wording import counted, listing, numbers

Record = Mapping[str, Any]
_PHASES = {"final": "final fit", "selection": "run for validation"}


def cohort(account: Mapping[str, Sequence[str]]) -> Section:
    headings = sorted(account, key=lambda heading: heading not in ("Samples", "Patients"))
    return Section(
        "The cohort",
        "",
        "This is how each file was understood, and what was left out. Check it before "
        "trusting anything else. All preprocessing was fitted on training samples alone.",
        [Notes(heading, account[heading]) for heading in headings],
    )


def curves(history: Sequence[Record], chosen: Record) -> Section:
    def curve(pairs: list[tuple[int, float | None]]) -> pd.DataFrame:
        return pd.DataFrame(pairs, columns=["x", "y"], dtype=float).dropna()

    epochs = [record for record in history if "loss" in record]
    losses = {
        title: curve([(r["epoch"], r["loss"]) for r in epochs if r["phase"] == phase])
        for phase, title in _PHASES.items()
    }
    checks = [r for r in history if "validation" in r]
    bits, scores = (
        {
            f"{split} samples": curve(
                [(r["epoch"], r[split].get(key)) for r in history if split in r]
            )
            for split in ("training", "validation")
        }
        for key in ("bits", "score")
    )
    parts: list[Part] = []
    for title, named in (("Loss", losses), ("Bits", bits), ("Mean correlation", scores)):
        if drawn := {name: points for name, points in named.items() if len(points)}:
            parts.append(Figure(title, charts.lines(drawn, "Epoch", title)))
    finding = (
        f"The model was trained for {counted(chosen['epochs'], 'epoch')}, in batches of "
        f"{chosen['batch_size']:,} at a learning rate of {chosen['learning_rate']:g}."
    )
    if not chosen["epochs"]:
        finding = "The model is the closed-form linear solution" + (
            ": in validation, no trained network was clearly better." if len(checks) > 1 else "."
        )
    elif chosen["blend"] != 1:
        finding += (
            f" Its scores take {chosen['blend']:.0%} from the trained network, and the rest from "
            "its linear start."
        )
    if (n_refined := chosen.get("refined_dlvs")) is not None:
        finding += f" The network only refines the start's first {counted(n_refined, 'DLV')}."
    if (n_linear := chosen.get("linear_dlvs")) is not None:
        finding += (
            f" It keeps {counted(n_linear, 'DLV')} of its linear start, and takes from the network "
            "only those that add to them."
        )
    return Section(
        "Training",
        finding,
        "The loss should fall and level off. Validation samples are set aside from the training "
        "samples, never from the test, and their bits decide the epochs and the blend. Epoch 0 is "
        "the linear start. Bits that fall mean overfitting, or DLVs spent on copies.",
        parts,
        files=["history.json", "metrics.json"],
    )


def sweep(tuning: Record) -> Section:
    """`tuning` is the content of tuning/trials.json."""
    figures = ["bits", "trained_bits", "foscttm", "score"]
    trials = pd.DataFrame(tuning["trials"])
    # A sweep that was stored at format version 1 went by correlation.
    by, unit = ("bits", "Validation bits") if "bits" in trials else ("score", "Validation score")
    trials = trials.assign(**trials.reindex(columns=[*figures, "seconds"]).astype(float))
    trials["best"] = trials["name"] == tuning["best"]
    trials = trials.sort_values(["best", *figures[:2], "score"], ascending=False, ignore_index=True)
    keys = list(dict.fromkeys(key for settings in trials["settings"] for key in settings))
    columns: dict[str, Any] = {"Trial": trials["name"]}
    columns |= {key: [_value(given.get(key, "")) for given in trials["settings"]] for key in keys}
    columns |= {
        "Bits": numbers(trials["bits"]),
        "The network's bits": numbers(trials["trained_bits"]),
        "FOSCTTM": numbers(trials["foscttm"], 4),
        "Correlation": numbers(trials["score"], 3),
        "Epochs": trials["epochs"],
        "Seconds": numbers(trials["seconds"], 1),
        "Outcome": trials["status"] + (": " + trials["error"].astype("string")).fillna(""),
    }
    labels = pd.Series([", ".join(columns[key][i] for key in keys) for i in trials.index])
    scored = trials.dropna(subset=by).head(MOST_ROWS_SHOWN)
    rows = np.column_stack([scored[by], np.full((len(scored), 2), np.nan)])
    plot = charts.forest(labels[scored.index], rows, unit, reference=None)
    best = listing(f"{key} {columns[key][0]}" for key in keys)
    return Section(
        "The sweep",
        f"Of {counted(len(trials), 'trial')}, the best had {best}.",
        "Each trial is judged in the validation samples, on the model that it would deliver. That "
        "is the linear start where its network is not clearly better, and then the network's own "
        "bits break the tie. Small differences between the leaders are noise.",
        [Figure(f"Trials by {listing(keys)}", plot), Table(columns, "Every trial", folded=True)],
        files=["tuning/trials.json"],
    )


def _value(value: object) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)
