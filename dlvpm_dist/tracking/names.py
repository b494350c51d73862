"""Metric and parameter names. MLflow's charts group them by what comes before the last slash."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

_SPEED = ("patients_per_second", "tiles_per_second", "seconds", "data_seconds")
# MLflow's tables become unusable with a curve for each of hundreds of DLVs.
_MOST_DLVS_WITH_CURVES = 10
_VIEW_KEY = "scores"
SCORES_VIEW = f"mlflow.sharedViewState.{_VIEW_KEY}"
"""The experiment's tag that holds `scores_table`, as MLflow's own Share button would."""


def scores_table(run_id: str, settings: Sequence[str]) -> dict[str, Any]:
    """Lay out the dashboard's table with the scores, the tuned settings and the datasets."""
    figures = [
        "validation/bits",
        "test/bits",
        *([] if settings else ["test/foscttm", "test/score"]),
    ]
    columns = [f"metrics.`{name}`" for name in figures] + [f"params.`{key}`" for key in settings]
    order = {"orderByKey": columns[0], "orderByAsc": False} if settings else {}
    return {
        "selectedColumns": [*columns, "attributes.`Dataset`"],
        "runsExpanded": {run_id: True},
        **order,
    }


def scores_page(server: str, experiment: str) -> str:
    query = f"workflowType=machine_learning&viewStateShareKey={_VIEW_KEY}"
    return f"{server.rstrip('/')}/#/experiments/{experiment}/runs?{query}"


def agreement_metrics(split: str, agreement: Mapping[str, Any]) -> dict[str, float]:
    """`agreement` is `Agreement.as_json()`."""
    if agreement.get("score") is None:
        return {}
    metrics = {
        f"{split}/{key}": agreement[key] for key in ("score", "mean_correlation", "bits", "foscttm")
    }
    for view, redundancy in agreement["redundancy"].items():
        metrics[f"{split} redundancy/{view}"] = redundancy
    for edge in agreement["edges"]:
        metrics[f"{split} {' - '.join(edge['views'])}/bits"] = edge["bits"]
        for n, correlation in enumerate(edge["correlations"][:_MOST_DLVS_WITH_CURVES], 1):
            metrics[f"{split} {' - '.join(edge['views'])}/dlv{n}"] = correlation
    return metrics


def record_metrics(record: Mapping[str, Any]) -> dict[str, float]:
    """The curves of one epoch."""
    metrics: dict[str, float] = {}
    for split in ("training", "validation"):
        metrics |= agreement_metrics(split, record.get(split, {}))
    if "loss" in record:
        phase = record["phase"]
        metrics |= {f"{phase}/{key}": record[key] for key in ("loss", "learning_rate")}
        metrics |= {f"{phase} speed/{key}": record[key] for key in _SPEED if key in record}
    return metrics


def cross_validation_metrics(summary: Mapping[str, Any]) -> dict[str, float]:
    metrics = {f"cross_validation/score_{name}": bound for name, bound in summary["score"].items()}
    metrics |= {f"cross_validation/{name}": summary[name] for name in ("bits", "foscttm")}
    for edge in summary["edges"]:
        for n, mean in enumerate(edge["mean"][:_MOST_DLVS_WITH_CURVES], 1):
            metrics[f"cross_validation {' - '.join(edge['views'])}/dlv{n}"] = mean
    return metrics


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
