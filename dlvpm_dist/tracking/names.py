"""Metric and parameter names. MLflow's charts group them by what comes before the last slash."""

import re
from collections.abc import Mapping
from typing import Any

_SPEED = ("patients_per_second", "seconds", "data_seconds")
# MLflow's tables become unusable with a curve for each of hundreds of DLVs.
_MOST_DLVS_WITH_CURVES = 10


def agreement_metrics(split: str, agreement: Mapping[str, Any]) -> dict[str, float]:
    """`agreement` is `Agreement.as_json()`."""
    if agreement["score"] is None:
        return {}
    metrics = {f"{split}/{key}": agreement[key] for key in ("score", "mean_correlation")}
    for view, redundancy in agreement["redundancy"].items():
        metrics[f"{split} redundancy/{view}"] = redundancy
    for edge in agreement["edges"]:
        for n, correlation in enumerate(edge["correlations"][:_MOST_DLVS_WITH_CURVES], 1):
            metrics[f"{split} {' - '.join(edge['views'])}/dlv{n}"] = correlation
    return metrics


def record_metrics(record: Mapping[str, Any]) -> dict[str, float]:
    """The curves of one epoch."""
    if "loss" not in record:
        if record["epoch"] == 0:
            return agreement_metrics("validation", record["validation"])
        score = record["validation"]["score"]
        return {} if score is None else {"validation/blended_score": score}
    phase = record["phase"]
    metrics = {f"{phase}/{key}": record[key] for key in ("loss", "learning_rate")}
    metrics |= {f"{phase} speed/{key}": record[key] for key in _SPEED if key in record}
    for split in ("training", "validation"):
        if split in record:
            metrics |= agreement_metrics(split, record[split])
    return metrics


def trial_metrics(record: Mapping[str, Any]) -> dict[str, float]:
    """A trial's held-out patients are the sweep's validation set."""
    metrics = record_metrics(record) if "loss" in record else {}
    return metrics | (
        agreement_metrics("validation", record["held_out"]) if "held_out" in record else {}
    )


def flat_parameters(settings: Mapping[str, Any], prefix: str = "") -> dict[str, str]:
    flat: dict[str, str] = {}
    for key, value in settings.items():
        if isinstance(value, Mapping):
            flat |= flat_parameters(value, f"{prefix}{key}.")
        elif value is not None:
            flat[re.sub(r"[^\w. -]", "_", f"{prefix}{key}")] = without_credentials(str(value))
    return flat


def without_credentials(text: str) -> str:
    """Drop the user, password and query from every URI in the text."""
    return re.sub(r"(\w+://)(?:[^\s@]*@)?([^\s?]*)(?:\?[^\s'\"]*)?", r"\1\2", text)
