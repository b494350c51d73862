"""Choosing the number of epochs and the blend from validation scores."""

from collections.abc import Sequence
from typing import NamedTuple

from dlvpm_dist.training.plan import Plan
from dlvpm_dist.training.worker import Record


class Choice(NamedTuple):
    epochs: int
    blend: float
    validation: Record | None = None


def choose(plan: Plan, history: Sequence[Record]) -> Choice:
    """A small validation set is noisy, so where a blend with the start makes the full schedule
    a safe default, another choice must beat it by about one standard error."""
    scored = validated(history)
    if not scored:
        return Choice(plan.schedule.epochs, plan.blends[0])
    best = max(scored, key=_score)
    usual = [
        r for r in scored if (r["epoch"], r["blend"]) == (plan.schedule.epochs, plan.blends[0])
    ]
    if usual and len(plan.blends) > 1 and not plan.patience:
        pairs = sum(edge["patients"] for edge in best["validation"]["edges"])
        error = (1 - _score(usual[0]) ** 2) / (pairs * plan.architecture.n_dlvs) ** 0.5
        best = best if _score(best) > _score(usual[0]) + error else usual[0]
    return Choice(best["epoch"], best["blend"], best["validation"])


def out_of_patience(plan: Plan, history: Sequence[Record]) -> bool:
    scored = [record for record in validated(history) if record["epoch"]]
    if not plan.patience or not scored:
        return False
    return bool(scored[-1]["epoch"] - max(scored, key=_score)["epoch"] >= plan.patience)


def validated(history: Sequence[Record]) -> list[Record]:
    return [r for r in history if r.get("validation", {}).get("score") is not None]


def _score(record: Record) -> float:
    return float(record["validation"]["score"])
