"""How the model came about: the cohort, the training curves and the sweep."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from dlvpm_dist.report import charts
from dlvpm_dist.report.parts import MOST_ROWS_SHOWN, Figure, Notes, Part, Section, Table
from dlvpm_dist.report.wording import counted, listing, numbers

Record = Mapping[str, Any]
_PHASES = {"final": "final fit", "selection": "choosing where to stop"}


def cohort(account: Mapping[str, Sequence[str]]) -> Section:
    headings = sorted(account, key=lambda heading: heading != "Patients")
    return Section(
        "The cohort",
        "",
        "This is how each file was understood, and who and what was left out. Check it before "
        "trusting anything else. All preprocessing was fitted on training patients alone.",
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
    scores = {
        f"{split} patients": curve([(r["epoch"], r[split]["score"]) for r in epochs if split in r])
        for split in ("training", "validation")
    }
    parts: list[Part] = []
    for title, named in (("Loss", losses), ("Mean correlation", scores)):
        if drawn := {name: points for name, points in named.items() if len(points)}:
            parts.append(Figure(title, charts.lines(drawn, "Epoch", title)))
    finding = (
        f"The model was trained for {counted(chosen['epochs'], 'epoch')}, in batches of "
        f"{chosen['batch_size']:,} at a learning rate of {chosen['learning_rate']:g}."
    )
    if chosen["blend"] != 1:
        finding += (
            f" Its scores take {chosen['blend']:.0%} from the trained network, whose curves these "
            "are, and the rest from its linear start."
        )
    return Section(
        "Training",
        finding,
        "The loss should fall and level off. Validation patients are set aside from the training "
        "patients, never from the test. A training score far above theirs is usual when features "
        "outnumber patients; a validation score that falls means overfitting.",
        parts,
        files=["history.json", "metrics.json"],
    )


def sweep(tuning: Record) -> Section:
    """`tuning` is the content of tuning/trials.json."""
    trials = pd.DataFrame(tuning["trials"]).astype({"score": float, "seconds": float})
    trials["best"] = trials["name"] == tuning["best"]
    trials = trials.sort_values(["best", "score"], ascending=False, ignore_index=True)
    keys = list(dict.fromkeys(key for settings in trials["settings"] for key in settings))
    columns: dict[str, Any] = {"Trial": trials["name"]}
    columns |= {key: [_value(given.get(key, "")) for given in trials["settings"]] for key in keys}
    columns |= {
        "Validation score": numbers(trials["score"], 3),
        "Epochs": trials["epochs"],
        "Seconds": numbers(trials["seconds"], 1),
        "Outcome": trials["status"] + (": " + trials["error"].astype("string")).fillna(""),
    }
    labels = pd.Series([", ".join(columns[key][i] for key in keys) for i in trials.index])
    scored = trials.dropna(subset="score").head(MOST_ROWS_SHOWN)
    rows = np.column_stack([scored["score"], np.full((len(scored), 2), np.nan)])
    plot = charts.forest(labels[scored.index], rows, "Validation score", reference=None)
    best = listing(f"{key} {columns[key][0]}" for key in keys)
    return Section(
        "The sweep",
        f"Of {counted(len(trials), 'trial')}, the best had {best}.",
        "Each trial is scored on validation patients from within the training set. Trials that "
        "fell behind were stopped early. Small differences between the leaders are noise.",
        [Figure(f"Trials by {listing(keys)}", plot), Table(columns, "Every trial", folded=True)],
        files=["tuning/trials.json"],
    )


def _value(value: object) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)
