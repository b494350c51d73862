"""The predictors of a model's targets, which are linear in each view's features.

They read the view's principal components, and not its DLVs. Those have seen the training outcomes,
so no fold of them could say how far a prediction is to be trusted.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
import pandas as pd
import safetensors.numpy
from scipy.sparse import issparse

from dlvpm_dist import formats, storage
from dlvpm_dist.config.cohort import Confound
from dlvpm_dist.config.job import Settings
from dlvpm_dist.config.targets import Target
from dlvpm_dist.data.cohort import Cohort
from dlvpm_dist.data.confound_coding import ConfoundCoding
from dlvpm_dist.data.outcomes import Outcome, cumulative_hazard
from dlvpm_dist.data.rows import Rows
from dlvpm_dist.data.sparse_view import SparseView, ViewValues
from dlvpm_dist.data.splits import SPLIT_UNIT
from dlvpm_dist.errors import UserError
from dlvpm_dist.inference.outcome_model import Covariates, OutcomeModel
from dlvpm_dist.inference.predictor import first_rows
from dlvpm_dist.maths.factors import FeatureMoments
from dlvpm_dist.maths.glm import Likelihood, cross_validated_ridge, fit_pooling, pooled
from dlvpm_dist.maths.regression import ConfoundRegression
from dlvpm_dist.maths.view_regression import Components

_FILE = "outcomes.safetensors"
_MOST_FITTED, _MOST_COMPONENTS, _FEWEST_FITTED = 20_000, 192, 20
_FOLDS, _ENOUGH_FOR_ONE_FOLD = 5, 500
_PARTS = 8
# Added to each feature's own, so that weights stay nearly equal unless some features stand out.
_SQUARED_Z_BY_CHANCE = 8

Evidence = dict[str, dict[str, pd.DataFrame]]
"""By target and then by view: a row for each sample."""


@dataclass(frozen=True)
class ViewMap:
    """From a view's preprocessed features to its evidence on one target."""

    weights: np.ndarray  # [features, outputs]
    offset: np.ndarray
    confound_mean: np.ndarray
    effects: np.ndarray  # [confounds, outputs]
    moments: np.ndarray
    """The mean and SD of held-out evidence."""

    def __call__(self, values: ViewValues, confounds: np.ndarray | None) -> np.ndarray:
        evidence = values @ self.weights + self.offset
        if confounds is None:
            return evidence
        return evidence - (confounds - self.confound_mean) @ self.effects

    def transferred(self, evidence: np.ndarray) -> np.ndarray:
        """Give another platform's evidence the mean and spread that it had in training."""
        mean, sd = self.moments
        return mean + sd * (evidence - evidence.mean(0)) / evidence.std(0).clip(1e-30)


@dataclass(frozen=True)
class OutcomePredictor:
    models: dict[str, OutcomeModel]
    maps: dict[str, dict[str, ViewMap]]
    """By target and then by view."""

    @classmethod
    def fit(cls, settings: Settings, cohort: Cohort) -> Self:
        layout, groups = cohort.layout, fold_groups(settings, cohort)
        parts = [
            first_rows(cohort, rows, _MOST_FITTED) for rows in (layout.inner, layout.validation)
        ]
        rows = cohort.shards.joined(parts, sum(map(len, parts)))
        models, maps = {}, {}
        for name, target in settings.targets.items():
            models[name], maps[name] = _fit_target(name, target, cohort, rows, groups)
        return cls(models, maps)

    def of_view(self, view: str) -> dict[str, ViewMap]:
        return {name: maps[view] for name, maps in self.maps.items() if view in maps}

    def evidence_in(self, cohort: Cohort, rows: range) -> Evidence:
        """Work out the evidence of a prepared cohort's samples."""
        parts: dict[tuple[str, str], list[pd.DataFrame]] = {}
        samples = pd.Index(cohort.patients, name="sample")
        for shard in cohort.shards.read(cohort.layout.shards_within(rows)):
            for view, values, has in zip(cohort.views, shard.views, shard.present.T, strict=True):
                for name, own in self.of_view(view).items():
                    part = pd.DataFrame(own(values, shard.confounds), samples[shard.index])
                    parts.setdefault((name, view), []).append(part[has])
        return {
            n: {view: pd.concat(parts[n, view]) for view in own} for n, own in self.maps.items()
        }

    def predictions(self, evidence: Evidence) -> pd.DataFrame:
        """Predict every target, for each sample that has a view that bears on it."""
        tables = [
            model.table(name, model.pooled(evidence[name]))
            for name, model in self.models.items()
            if evidence.get(name)
        ]
        if not tables:
            raise UserError("None of these views had enough training samples to predict a target.")
        return pd.concat(tables, axis=1).rename_axis("sample")

    def save(self, folder: str) -> None:
        arrays = {
            f"{number}/{view}/{key}": np.ascontiguousarray(value, np.float32)
            for number, maps in enumerate(self.maps.values())
            for view, own in maps.items()
            for key, value in vars(own).items()
        }
        storage.write_bytes(storage.join(folder, _FILE), safetensors.numpy.save(arrays))
        models = {name: model.model_dump(mode="json") for name, model in self.models.items()}
        formats.write_manifest(folder, "outcomes", {"targets": models})

    @classmethod
    def load(cls, folder: str) -> Self:
        stored = formats.read_manifest(folder, "outcomes")["targets"]
        models = {name: OutcomeModel.model_validate(model) for name, model in stored.items()}
        arrays = safetensors.numpy.load(storage.read_bytes(storage.join(folder, _FILE)))
        keys = [field.name for field in fields(ViewMap)]
        maps = {
            name: {v: ViewMap(*(arrays[f"{number}/{v}/{k}"] for k in keys)) for v in model.views}
            for number, (name, model) in enumerate(models.items())
        }
        return cls(models, maps)


class _Inputs:
    """A view's principal components, once its features are weighted by how they go with the
    outcome. They are cleared of the confounds."""

    def __init__(self, view: ViewValues, confounds: np.ndarray, likelihood: Likelihood) -> None:
        self.likelihood, self.confound_mean = likelihood, confounds.mean(0)
        self.confounds = confounds - self.confound_mean
        parts: Any = (
            (view.deviations, view.background) if isinstance(view, SparseView) else (view, 0)
        )
        self.values, self.background = parts

    def __call__(self, is_fitted: np.ndarray) -> np.ndarray:
        self.scale = self._relevance(np.flatnonzero(is_fitted))
        scaled = self.values * self.scale
        scaled = scaled.tocsr() if issparse(scaled) else scaled
        count = max(1, min(_MOST_COMPONENTS, scaled.shape[1], is_fitted.sum() - 1))
        self.components = Components.fit(scaled[is_fitted], 0, count)
        reduced = self.components.of(scaled)
        self.slopes = ConfoundRegression(self.confounds).coefficients(reduced)[1:]
        return np.asarray(reduced - self.confounds @ self.slopes)

    def map(self, weights: np.ndarray, base: np.ndarray, held_out: np.ndarray) -> ViewMap:
        """Express weights on the latest components as weights on the features."""
        on_scaled = self.components.directions @ weights[1:] / self.components.scale
        mean = self.components.mean + self.background * self.scale
        moments = np.stack([np.nanmean(held_out, 0), np.nanstd(held_out, 0)])
        parts = on_scaled * self.scale[:, None], weights[0] - base - mean @ on_scaled
        effects = self.confound_mean, self.slopes @ weights[1:]
        return ViewMap(*(part.astype(np.float32) for part in (*parts, *effects, moments)))

    def _relevance(self, rows: np.ndarray) -> np.ndarray:
        own = self.likelihood[rows]
        residuals = own(np.tile(own.base, (len(rows), 1)))[1]
        residuals = ConfoundRegression(self.confounds[rows]).residuals(residuals)
        moments = FeatureMoments(self.values.shape[1], residuals.shape[1])
        for part in np.array_split(np.arange(len(rows)), _PARTS):
            moments.add(self.values[rows[part]], residuals[part])
        squares = len(rows) * np.square(moments.loadings)
        # Each class has an equal say, or the most distinct would silence the others' features.
        squared_z = (squares / squares.mean(0).clip(1e-30)).mean(1) * squares.mean()
        return np.asarray(squared_z + _SQUARED_Z_BY_CHANCE, np.float32)


def _fit_target(
    name: str, target: Target, cohort: Cohort, rows: Rows, groups: pd.Series
) -> tuple[OutcomeModel, dict[str, ViewMap]]:
    samples = pd.Index(cohort.patients)[rows.index]
    outcome = Outcome.to_learn(name, target, cohort.clinical, list(samples))
    model = OutcomeModel(target=target, kind=outcome.kind, classes=outcome.classes, base=[])
    if outcome.kind == "number":
        model.mean, model.sd = outcome.values["value"].agg(["mean", "std"])
    likelihood, known = model.likelihood(outcome), samples.get_indexer(outcome.values.index)
    base, is_validation = likelihood.base, rows.index[known] >= cohort.layout.n_inner
    maps, evidence, groups = {}, [], groups[outcome.values.index]
    for number, view in enumerate(cohort.views):
        if (has := rows.present[known, number]).sum() >= _FEWEST_FITTED:
            confounds = rows.confounds[known[has]] * cohort.shards.confound_mask[number]
            own = _Inputs(rows.views[number][known[has]], confounds, likelihood[has])
            folds = tuning_folds(groups[has], is_validation[has])
            weights, held_out = cross_validated_ridge(own, likelihood[has], folds)
            evidence.append(np.full((len(known), len(base)), np.nan))
            evidence[-1][has] = held_out - base
            maps[view] = own.map(weights, base, evidence[-1])
    if not maps:
        raise UserError(f"targets.{name}: no view has {_FEWEST_FITTED} training samples with it.")
    pooling = fit_pooling(np.stack(evidence), likelihood, base)
    model.base, model.views, model.pooling = base.tolist(), list(maps), pooling.tolist()
    of_views = pooled(np.stack(evidence), pooling)
    if outcome.kind == "time":
        judged = ~np.isnan(of_views[:, 0])
        model.horizon = float(f"{outcome.values['time'].median():.2g}")
        risks = np.exp(of_views[judged, 0])
        model.hazard_at_horizon = float(
            cumulative_hazard(outcome.values[judged], model.horizon, risks)
        )
    if target.covariates:
        patients, folds = list(outcome.values.index), tuning_folds(groups, is_validation)
        model.covariates = _covariates(
            target, cohort.clinical, patients, likelihood, folds, of_views
        )
    return model, maps


def fold_groups(settings: Settings, cohort: Cohort) -> pd.Series:
    """Number the samples so that those which a split keeps together share a number."""
    samples = pd.Series(cohort.patients, cohort.patients)
    groups = samples.map(cohort.families.first).fillna(samples)
    unit = settings.inner_split.by or SPLIT_UNIT
    if cohort.clinical is not None and unit in cohort.clinical:
        groups = groups.map(cohort.clinical[unit]).fillna(groups)
    return pd.Series(groups.factorize()[0], cohort.patients)


def tuning_folds(groups: pd.Series, is_validation: np.ndarray) -> list[np.ndarray]:
    """Mark the rows that each fold leaves out: the validation samples alone if they are many, and
    else whole groups, unless that would leave a fold almost nothing to fit."""
    if min(is_validation.sum(), (~is_validation).sum()) >= _ENOUGH_FOR_ONE_FOLD:
        return [is_validation]
    fold_of = groups.factorize()[0] % _FOLDS
    if len(groups) - np.bincount(fold_of).max() < _FEWEST_FITTED / 2:
        fold_of = np.arange(len(groups)) % _FOLDS
    return [fold_of == fold for fold in np.unique(fold_of)]


def _covariates(
    target: Target,
    clinical: pd.DataFrame | None,
    samples: Sequence[str],
    likelihood: Likelihood,
    folds: Sequence[np.ndarray],
    of_views: np.ndarray,
) -> Covariates:
    coding = ConfoundCoding.fit([Confound(column=c) for c in target.covariates], clinical, samples)
    coded, base = coding.encode(clinical, samples), likelihood.base
    weights, held_out = cross_validated_ridge(lambda _: coded - coded.mean(0), likelihood, folds)
    weights[0] -= base + coded.mean(0) @ weights[1:]
    pooling = fit_pooling(np.stack([of_views, held_out - base]), likelihood, base)
    return Covariates(coding=coding, weights=weights.tolist(), pooling=pooling.tolist())
