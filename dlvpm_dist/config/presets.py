"""The settings published by Ing et al. (2025), as defaults beneath a job's own keys."""

from collections.abc import Container
from typing import Any

_PAPER: dict[str, dict[str, Any]] = {
    "model": {
        "encoder": "attention",
        "objective": "correlation",
        "l1": 0.01,
        "l2": 0.01,
        "dropout": 0.5,
        "start": "random",
    },
    "train": {"epochs": 300, "decay": 0.1, "learning_rate": 0.001},
}
PAPER_GRID = {"batch_size": [32, 64, 128, 256], "learning_rate": [0.01, 0.001, 0.0001]}


def with_preset(job: dict[str, Any], known_keys: Container[str]) -> dict[str, Any]:
    if job.get("preset") != "paper":
        return job
    job = dict(job)
    fixed = job["train"] if isinstance(job.get("train"), dict) else {}
    if "tune" in known_keys and (grid := {k: v for k, v in PAPER_GRID.items() if k not in fixed}):
        job.setdefault("tune", grid)
    for section, defaults in _PAPER.items():
        if isinstance(given := job.get(section, {}), dict):
            job[section] = defaults | given
    return job
