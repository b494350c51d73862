"""A job's targets: their values in the clinical table, and the columns by which they guide."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from dlvpm_dist.config.targets import Target
from dlvpm_dist.data.clinical import as_numbers, clinical_column, numbers
from dlvpm_dist.data.events import survival_outcome
from dlvpm_dist.errors import UserError, naming, some
from dlvpm_dist.maths.glm import breslow

Kind = Literal["label", "number", "time"]
MOST_CLASSES = 200
_FEWEST_CASES, _FEWEST_KNOWN, _MOST_CODES = 5, 20, 10


class Outcome(NamedTuple):
    kind: Kind
    values: pd.DataFrame
    """For the samples in which it is known: the column `value`, or `time` and `event`."""

    @classmethod
    def read(
        cls, name: str, target: Target, clinical: pd.DataFrame | None, samples: Sequence[str]
    ) -> Outcome:
        columns = [clinical_column(clinical, one, samples) for one in target.columns(name)]
        if target.time and target.event and clinical is not None:
            keys = target.time, target.event, target.event_values, target.follow_up
            return cls("time", survival_outcome(clinical.reindex(samples), *keys))
        column = columns[0].dropna()
        if target.type == "number" or (target.type == "auto" and _are_measurements(column)):
            return cls("number", numbers(column).to_frame("value"))
        return cls("label", column.astype(str).to_frame("value"))

    @classmethod
    def to_learn(
        cls, name: str, target: Target, clinical: pd.DataFrame | None, training: Sequence[str]
    ) -> Outcome:
        """Read it without the classes that are too rare, and refuse what cannot be learnt."""
        with naming(f"targets.{name}"):
            kind, values = cls.read(name, target, clinical, training)
            for column in target.covariates:
                clinical_column(clinical, column, [])
            if kind == "label":
                cases = values["value"].value_counts()
                values = values[values["value"].map(cases) >= _FEWEST_CASES]
                if not 2 <= values["value"].nunique() <= MOST_CLASSES:
                    raise UserError(
                        f"labels need 2 to {MOST_CLASSES} classes of {_FEWEST_CASES} or more "
                        f"training cases. There are {len(cases):,}: {_cases(cases) or 'none'}."
                    )
            if kind == "time" and (events := values["event"].sum()) < _FEWEST_CASES:
                raise UserError(f"the training samples have only {events} events.")
            if len(values) < _FEWEST_KNOWN or (kind == "number" and values["value"].nunique() < 2):
                raise UserError(f"it must be known, and vary, in {_FEWEST_KNOWN} training samples.")
        return cls(kind, values)

    def alike(
        self, name: str, target: Target, clinical: pd.DataFrame | None, samples: Sequence[str]
    ) -> Outcome:
        """Read other samples' outcome as this kind."""
        return self.read(name, target.model_copy(update={"type": self.kind}), clinical, samples)

    @property
    def classes(self) -> list[str]:
        return sorted(self.values["value"].unique()) if self.kind == "label" else []


class GuideColumns(NamedTuple):
    """As `maths.guides.Guides`."""

    values: np.ndarray
    outcomes: np.ndarray
    weights: np.ndarray


def guide_columns(
    targets: Mapping[str, Target],
    clinical: pd.DataFrame | None,
    training: Sequence[str],
    n_inner: int,
) -> GuideColumns | None:
    """Code the training samples' outcomes, by what the first `n_inner` of them show."""
    blocks, weights = [], []
    for name, target in targets.items():
        inner = Outcome.to_learn(name, target, clinical, training[:n_inner])
        if target.weight:
            coded = _coded(inner, inner.alike(name, target, clinical, training).values)
            centred = (coded - coded.loc[inner.values.index].mean()).reindex(training).fillna(0)
            _, sizes, axes = np.linalg.svd(centred[:n_inner], full_matrices=False)
            kept = sizes > 1e-6 * sizes[0]
            blocks.append(centred.to_numpy() @ axes[kept].T / sizes[kept] * n_inner**0.5)
            weights.append(target.weight)
    if not blocks:
        return None
    outcomes = np.repeat(np.arange(len(blocks)), [block.shape[1] for block in blocks])
    return GuideColumns(
        np.hstack(blocks, dtype=np.float32), outcomes, np.float32(weights)[outcomes]
    )


def cumulative_hazard(outcome: pd.DataFrame, times: Any, risks: Any = 1.0) -> np.ndarray:
    """Give the baseline cumulative hazard at these times, from each sample's relative hazard."""
    own = outcome["time"].to_numpy()
    hazard = breslow(own, outcome["event"].to_numpy(float), np.broadcast_to(risks, len(own)))[0]
    return np.append(0, np.sort(hazard))[np.searchsorted(np.sort(own), times, "right")]


def _are_measurements(column: pd.Series) -> bool:
    values = as_numbers(column)
    return values is not None and (values.nunique() > _MOST_CODES or (values % 1).any())


def _coded(inner: Outcome, values: pd.DataFrame) -> pd.DataFrame:
    """Give indicators of classes, ranks of numbers, or martingale residuals of censored times."""
    if inner.kind == "time":
        return values[["event"]].sub(cumulative_hazard(inner.values, values["time"]), axis=0)
    if inner.kind == "number":
        ranks = np.searchsorted(np.sort(inner.values["value"]), values["value"])
        return pd.DataFrame(ranks, values.index)
    known = values["value"][values["value"].isin(inner.classes)]
    return pd.get_dummies(known, dtype=float)


def describe_targets(
    targets: Mapping[str, Target], clinical: pd.DataFrame | None, training: Sequence[str]
) -> list[str]:
    lines = []
    for name, target in targets.items():
        kind, values = Outcome.read(name, target, clinical, training)
        known = f"{name}, in {len(values):,} training samples"
        if kind == "time":
            lines.append(f"{known}: {values['event'].sum():,} events. {values.attrs['coding']}")
        elif kind == "number":
            lines.append(f"{known}: a number. If it codes classes, set `type: label`")
        else:
            cases = values["value"].value_counts()
            rare = _cases(cases[cases < _FEWEST_CASES])
            lines.append(f"{known}: {_cases(cases)}" + (rare and f". Too rare to learn: {rare}"))
    return lines


def _cases(counts: pd.Series) -> str:
    return some((f"{name} {count:,}" for name, count in counts.items()), 8)
