"""Outcomes as Python users give them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from dlvpm_dist.errors import UserError
from dlvpm_dist.estimator.inputs import sample_table

_CENSORED = {"time": "time", "event": "event"}


def outcome_table(
    y: Any, views: Any, named: Mapping[str, Any], targets: Any
) -> pd.DataFrame | None:
    """Index `y` as the views are. Without it, the targets of a MuData are in its `obs`."""
    if y is None:
        if targets and not hasattr(views, "obs"):
            raise UserError("There are `targets`, so give a table of their columns as y.")
        return views.obs if targets else None
    table = sample_table(y, views, named, name="y")
    assert table is not None
    return table.rename(columns={"0": "y"}) if table.shape[1] == 1 else table


def target_keys(table: pd.DataFrame | None, targets: Mapping[str, Any] | None) -> dict[str, Any]:
    """Give a job's `targets`. By default each column is one, but `time` and `event` go together."""
    if table is None:
        return {}
    if not targets:
        is_censored = _CENSORED.keys() <= set(table)
        targets = {name: {} for name in table if not (is_censored and name in _CENSORED)}
        targets |= {"survival": _CENSORED} if is_censored else {}
    labels = {name: {"type": "label"} for name in table.select_dtypes(["category", "bool"])}
    return {name: labels.get(name, {}) | dict(keys or {}) for name, keys in targets.items()}


def joined(confounds: pd.DataFrame | None, outcomes: pd.DataFrame | None) -> pd.DataFrame | None:
    if confounds is None or outcomes is None:
        return outcomes if confounds is None else confounds
    others = outcomes.drop(columns=confounds.columns, errors="ignore")
    if confounds.index.equals(others.index):
        return pd.concat([confounds, others], axis=1)
    return confounds.join(others, how="outer")


def with_whole_numbers(predictions: pd.DataFrame) -> pd.DataFrame:
    """Give back as integers the labels that are such, so that they equal those of `y`."""
    labels = predictions.select_dtypes(object)
    coded = [
        name for name in labels if labels[name].str.fullmatch(r"0|-?[1-9]\d{0,15}", na=False).all()
    ]
    return predictions.astype(dict.fromkeys(coded, np.int64))
