"""Between the estimator's flat parameters and a job's settings."""

from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
from torch import nn

from dlvpm_dist.config.edges import edges_of_matrix
from dlvpm_dist.config.job import FitSettings
from dlvpm_dist.config.loading import validated
from dlvpm_dist.config.model import EncoderSettings, Model, Train
from dlvpm_dist.data.cohort import Cohort
from dlvpm_dist.errors import UserError, some, suggestion
from dlvpm_dist.models.encoders.original_columns import OriginalColumns

# The parameters that can differ by view, each with its key in a job.
_BY_VIEW = {
    name: name
    for name in (*EncoderSettings.model_fields, "counts", "log", "top_variance", "sparsity")
}
_BY_VIEW |= {"only_features": "only_features", "preprocess": "transform"}


def settings_of(
    parameters: Mapping[str, Any], names: Sequence[str], confounds: Sequence[Mapping[str, str]]
) -> tuple[FitSettings, dict[str, nn.Module]]:
    """Checked settings, and the user's own modules by view."""
    given = {name: _plain(value) for name, value in parameters.items() if value is not None}
    views: dict[str, dict[str, Any]] = {name: {} for name in names}
    modules = {}
    for name, key in _BY_VIEW.items():
        for view, value in _take_by_view(given, name, names).items():
            if isinstance(value, nn.Module) and name == "encoder":
                modules[view], value = value, f"{type(value).__module__}:{type(value).__qualname__}"
            views[view][key] = value
    settings = {
        "views": views,
        "edges": _edges(given.get("edges"), names),
        "confounds": confounds,
        "model": {key: given[key] for key in Model.model_fields if key in given},
        "train": {key: given[key] for key in Train.model_fields if key in given},
        "preset": given.get("preset"),
        "seed": given.get("seed", 0),
    }
    settings |= {"targets": given["targets"]} if given.get("targets") else {}
    return validated(FitSettings, settings), modules


def parameters_of(saved: Mapping[str, Any], encoders: Mapping[str, Any]) -> dict[str, Any]:
    """The parameters that a saved model was fitted with, its own encoders as they are given now."""
    parameters = {**saved, **saved.get("model", {}), **saved.get("train", {})}
    views = {
        view: own | ({"encoder": encoders[view]} if view in encoders else {})
        for view, own in saved["views"].items()
    }
    for name, key in _BY_VIEW.items():
        if any(key in own for own in views.values()):
            values = {view: own.get(key, parameters.get(name)) for view, own in views.items()}
            first, *rest = values.values()
            by_view = {view: value for view, value in values.items() if value is not None}
            parameters[name] = first if all(value == first for value in rest) else by_view
    return parameters


def placed(
    modules: Mapping[str, nn.Module],
    settings: FitSettings,
    cohort: Cohort,
    columns: Mapping[str, Sequence[str]],
) -> dict[str, nn.Module]:
    """A module gets all of its view's columns as they were given, unless some are selected."""
    return {
        view: module
        if (own := settings.views[view]).top_variance not in (None, 1)
        or own.sparsity
        or own.only_features
        else OriginalColumns(module, cohort.preprocessors[view].features, columns[view])
        for view, module in modules.items()
    }


def checked_workers(workers: Any) -> int | None:
    if workers is not None and not (isinstance(workers, Integral) and int(workers) >= 0):
        raise UserError(f"workers is None or a whole number of 0 or more, not {workers!r}.")
    return None if workers is None else int(workers)


def _take_by_view(given: dict[str, Any], name: str, names: Sequence[str]) -> dict[str, Any]:
    """Removes the parameter from `given`, unless it is one value for a job's `model`."""
    value = given.get(name)
    by_view = isinstance(value, Mapping) and (
        name != "encoder_options" or not value.keys().isdisjoint(names)
    )
    if by_view:
        for view in given[name]:
            if view not in names:
                hint = suggestion(str(view), names)
                raise UserError(f"{name} names '{view}', which is no view. {hint}")
        return {view: own for view, own in given.pop(name).items() if own is not None}
    if value is None or (name in Model.model_fields and not isinstance(value, nn.Module)):
        return {}
    return dict.fromkeys(names, given.pop(name))


def _plain(value: Any) -> Any:
    """A copy without NumPy's types, which parameter grids hand out and JSON does not take."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value


def _edges(edges: Any, names: Sequence[str]) -> Any:
    if isinstance(edges, pd.DataFrame):
        if any(len(axis) != len(names) or {*axis} != {*names} for axis in edges.axes):
            raise UserError(f"The path matrix needs a row and a column for {some(names, 32)}.")
        edges = edges.loc[names, names].to_numpy().tolist()
    if edges is None:
        return None
    if not isinstance(edges, list) or not all(isinstance(row, list) for row in edges):
        raise UserError("edges is a list of pairs, as in [('rna', 'snv')], or a path matrix.")
    cells = [cell for row in edges for cell in row]
    if not cells or not all(isinstance(cell, Real) for cell in cells):
        return edges
    if not np.isfinite(cells).all():
        raise UserError("The path matrix must hold finite numbers, with 0 where there is no path.")
    return [list(edge) for edge in edges_of_matrix(edges, names)]
