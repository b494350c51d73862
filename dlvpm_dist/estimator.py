"""The scikit-learn-style interface."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted
from torch import nn

from dlvpm_dist.bundle import Bundle
from dlvpm_dist.config.cohort import Split
from dlvpm_dist.config.edges import edges_of_matrix
from dlvpm_dist.config.job import FitSettings
from dlvpm_dist.config.loading import validated
from dlvpm_dist.config.model import Model, Train
from dlvpm_dist.data.splits import divide
from dlvpm_dist.errors import UserError, suggestion
from dlvpm_dist.maths.agreement import Agreement
from dlvpm_dist.readers import read_cohort
from dlvpm_dist.training.plan import plan_fit
from dlvpm_dist.workflows.compute import Compute
from dlvpm_dist.workflows.prepare import prepare_division
from dlvpm_dist.workflows.scoring import score_cohort
from dlvpm_dist.workflows.terminal import epoch_progress
from dlvpm_dist.workflows.train import fit_on

Views = Mapping[str, Any]
Encoder = str | nn.Module
_PREPROCESSING = {
    "preprocess": "transform",
    "log": "log",
    "top_variance": "top_variance",
    "sparsity": "sparsity",
}
_FOR_EACH_VIEW = ("encoder", "dropout", "input_noise", "l1", "l2", *_PREPROCESSING)


class DLVPM(BaseEstimator):
    """Deep latent variable path modelling.

    `views` maps names to DataFrames, which are aligned by their index, to AnnData, or to arrays
    of equal length, where a row of NaN marks a view that a patient lacks. A MuData works too.

    The parameters are the job keys of the same names, and None stands for the job's default.
    `preprocess` is the key `transform`. It, `log`, `top_variance`, `sparsity`, `encoder`,
    `dropout`, `input_noise`, `l1` and `l2` take one value or a dict by view. An encoder may be
    an `nn.Module`, which is copied, and `edges` may be a path matrix.

    After `fit`: `views_`, `feature_names_` (by view), `history_` and `account_`.
    """

    def __init__(
        self,
        n_dlvs: int = 5,
        edges: Sequence[Sequence[Any]] | np.ndarray | pd.DataFrame | None = None,
        *,
        encoder: Encoder | Mapping[str, Encoder] | None = None,
        encoder_options: Mapping[str, Any] | None = None,
        orthogonalization: str | None = None,
        whitening: str | None = None,
        momentum: float | None = None,
        start: str | None = None,
        shrinkage: float | None = None,
        blend: float | None = None,
        dropout: float | Mapping[str, float] | None = None,
        input_noise: float | Mapping[str, float] | None = None,
        l1: float | Mapping[str, float] | None = None,
        l2: float | Mapping[str, float] | None = None,
        preprocess: str | Mapping[str, str] | None = None,
        log: bool | Mapping[str, bool] | None = None,
        top_variance: float | Mapping[str, float] | None = None,
        sparsity: float | Mapping[str, float] | None = None,
        epochs: int | None = None,
        patience: int | None = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        decay: float | None = None,
        device: str | None = None,
        preset: str | None = None,
        workers: int = 0,
        seed: int = 0,
        verbose: bool = False,
    ) -> None:
        for name, value in dict(locals()).items():
            if name != "self":
                setattr(self, name, value)

    def fit(self, views: Views, y: None = None, *, confounds: Any = None) -> Self:
        """Fit on all the patients given. `confounds` is a table, each column of which is one."""
        parameters = self.get_params(deep=False)
        table = _confound_table(confounds, views)
        raw = read_cohort(views, table)
        settings, modules = _settings(parameters, list(raw.views), table)
        division = divide(raw, settings.cohort, Split(test=0), settings.seed)
        cohort = prepare_division(raw, division, settings)
        plan = plan_fit(settings, cohort, modules)
        compute = Compute(parameters["workers"], settings.train.device)
        with compute, epoch_progress(parameters["verbose"]) as show:
            result = fit_on(compute, plan, show)
        self.bundle_ = Bundle.of(plan, result.weights, cohort, settings.without_files())
        self.history_, self.account_ = result.history, cohort.account
        return self

    def transform(self, views: Views, *, confounds: Any = None) -> dict[str, Any]:
        """The DLVs of any of the views: an array for an array, else a DataFrame.

        Each patient's DLVs depend on that patient alone. Without `confounds`, everyone gets
        their average effect.
        """
        scores = self._scores(views, confounds)
        for name, given in getattr(views, "mod", views).items():
            if not _is_labelled(given):
                labelled = _row_labels(
                    views, given.shape[0] if hasattr(given, "shape") else len(given)
                )
                scores[name] = scores[name].reindex(labelled).to_numpy()
            elif (
                isinstance(given, pd.DataFrame)
                and scores[name].index.isin(given.index.astype(str)).all()
            ):
                kept = given.index[given.index.astype(str).isin(scores[name].index)].unique()
                scores[name] = scores[name].loc[kept.astype(str)].set_axis(kept)
        return scores

    def fit_transform(
        self, views: Views, y: None = None, *, confounds: Any = None
    ) -> dict[str, Any]:
        return self.fit(views, confounds=confounds).transform(views, confounds=confounds)

    def score(self, views: Views, y: None = None, *, confounds: Any = None) -> float:
        """The redundancy-free mean correlation over the edges and DLVs."""
        return self._agreement(views, confounds).score

    def correlations(self, views: Views, *, confounds: Any = None) -> pd.DataFrame:
        """Pearson's r for each edge and DLV."""
        agreement = self._agreement(views, confounds)
        index = pd.MultiIndex.from_tuples([edge[:2] for edge in agreement.edges], names=["a", "b"])
        columns = [f"dlv{n + 1}" for n in range(agreement.correlations.shape[1])]
        return pd.DataFrame(agreement.correlations, index, columns)

    def save(self, folder: str | os.PathLike[str]) -> None:
        self._bundle.save(os.fspath(folder))

    @property
    def views_(self) -> list[str]:
        return self._bundle.architecture.views

    @property
    def feature_names_(self) -> dict[str, list[str]]:
        return {view: one.features for view, one in self._bundle.preprocessors.items()}

    @property
    def _bundle(self) -> Bundle:
        check_is_fitted(self)
        return self.bundle_

    def _scores(self, views: Views, confounds: Any) -> dict[str, pd.DataFrame]:
        return score_cohort(self._bundle, views, _confound_table(confounds, views))

    def _agreement(self, views: Views, confounds: Any) -> Agreement:
        scores = self._scores(views, confounds)
        edges = [e for e in self._bundle.architecture.edges if e.a in scores and e.b in scores]
        aligned = pd.concat(scores, axis=1)
        stacked = np.stack([aligned[view].to_numpy() for view in scores])
        agreement = Agreement.of(stacked, list(scores), edges)
        if not agreement.edges:
            raise UserError(
                f"A score needs linked views with {stacked.shape[2] + 2} or more shared patients."
            )
        return agreement


def load(folder: str | os.PathLike[str], encoders: Mapping[str, Encoder] | None = None) -> DLVPM:
    """A fitted `DLVPM` from a saved model or a run's folder.

    No code is run from the files. If views were trained with your own encoders, give them again.
    """
    bundle = Bundle.load(os.fspath(folder), encoders)
    saved = bundle.settings
    parameters = {**saved.get("model", {}), **saved.get("train", {})}
    parameters |= {key: saved[key] for key in ("edges", "preset", "seed") if key in saved}
    for name in _FOR_EACH_VIEW:
        key = _PREPROCESSING.get(name, name)
        by_view = {view: own.get(key, parameters.get(name)) for view, own in saved["views"].items()}
        if any(key in own for own in saved["views"].values()):
            parameters[name] = {view: value for view, value in by_view.items() if value is not None}
    estimator = DLVPM()
    estimator.set_params(**{k: v for k, v in parameters.items() if k in estimator.get_params()})
    estimator.bundle_ = bundle
    return estimator


def _settings(
    parameters: dict[str, Any], names: list[str], confounds: pd.DataFrame | None
) -> tuple[FitSettings, dict[str, nn.Module]]:
    given = {name: value for name, value in parameters.items() if value is not None}
    views: dict[str, dict[str, Any]] = {name: {} for name in names}
    modules = {}
    for name in _FOR_EACH_VIEW:
        if name not in given or (name == "encoder" and isinstance(given[name], str)):
            continue
        value = given.pop(name)
        for view, own in (
            value if isinstance(value, Mapping) else dict.fromkeys(names, value)
        ).items():
            if view not in views:
                raise UserError(
                    f"{name} names '{view}', which is no view. {suggestion(view, names)}"
                )
            if isinstance(own, nn.Module):
                modules[view], own = own, f"{type(own).__module__}:{type(own).__qualname__}"
            views[view][_PREPROCESSING.get(name, name)] = own
    settings = {
        "views": views,
        "edges": _edges(given.get("edges"), names),
        "confounds": [] if confounds is None else [_confound(c, confounds[c]) for c in confounds],
        "model": {key: given[key] for key in Model.model_fields if key in given},
        "train": {key: given[key] for key in Train.model_fields if key in given},
        "preset": given.get("preset"),
        "seed": given.get("seed", 0),
    }
    return validated(FitSettings, settings), modules


def _edges(edges: Any, names: list[str]) -> list[Any] | None:
    if isinstance(edges, pd.DataFrame):
        if {*edges.index} != {*names} or {*edges.columns} != {*names}:
            raise UserError(f"The path matrix needs the views as rows and columns: {names}.")
        edges = edges.loc[names, names].to_numpy()
    if edges is None:
        return None
    rows = [row.tolist() if isinstance(row, np.ndarray) else row for row in edges]
    is_matrix = rows and all(isinstance(cell, int | float) for row in rows for cell in row)
    return [list(edge) for edge in edges_of_matrix(rows, names)] if is_matrix else rows


def _confound(name: str, column: pd.Series) -> dict[str, str]:
    return {"column": name, "type": "categorical" if column.dtype == "category" else "auto"}


def _confound_table(confounds: Any, views: Views) -> pd.DataFrame | None:
    if confounds is None:
        return None
    table = pd.DataFrame(confounds).rename(columns=str)
    given = list(getattr(views, "mod", views).values())
    if not isinstance(confounds, pd.DataFrame | pd.Series) or not any(map(_is_labelled, given)):
        if any(np.shape(view)[0] != len(table) for view in given):
            raise UserError(
                "Confounds are matched to arrays by position, and need one row for each of theirs. "
                "Otherwise give the views and the confounds as DataFrames, indexed by patient."
            )
        table.index = _row_labels(views, len(table))
    return table


def _is_labelled(view: Any) -> bool:
    return isinstance(view, pd.DataFrame | str | os.PathLike) or hasattr(view, "obs_names")


def _row_labels(views: Views, n_rows: int) -> pd.Index:
    """What unlabelled rows are called: as in the labelled views, or else by number."""
    given = getattr(views, "mod", views).values()
    labels: list[Any] = [
        getattr(view, "obs_names", None) if hasattr(view, "obs_names") else view.index
        for view in given
        if isinstance(view, pd.DataFrame) or hasattr(view, "obs_names")
    ]
    if any(not other.equals(labels[0]) for other in labels[1:]):
        raise UserError("The views' rows differ in order, so an array cannot be matched to them.")
    return (labels[0] if labels else pd.RangeIndex(n_rows)).astype(str)
