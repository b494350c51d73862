"""Predicting a view that a sample lacks from any of those that it has."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
import pandas as pd
import safetensors.numpy
from scipy.optimize import nnls

from dlvpm_dist import formats, storage
from dlvpm_dist.data.blocks import dense
from dlvpm_dist.data.cohort import Cohort
from dlvpm_dist.data.rows import Rows
from dlvpm_dist.data.sparse_view import SparseView
from dlvpm_dist.errors import UserError
from dlvpm_dist.maths.metrics import correlations
from dlvpm_dist.maths.view_regression import Components, ViewRegression

_MOST_COMPONENTS, _FEWEST_COMPONENTS, _MOST_DIRECTION_CELLS = 256, 32, 2**22
_MOST_FITTED, _MOST_JUDGED, _MOST_CELLS_HELD = 20_000, 4000, 2**27
_FEWEST_FITTED, _FEWEST_JUDGED = 10, 4
_FILE = "predictor.safetensors"


@dataclass(frozen=True)
class TargetPredictor:
    regressions: dict[str, ViewRegression]
    """By source view."""
    products: np.ndarray
    """Mean products, in validation, of each source's prediction and then of the truth."""
    accuracy: pd.DataFrame
    """Each feature's held-out correlation: `r` from all other views, and `r_from_VIEW`."""

    def __call__(self, sources: Mapping[str, np.ndarray]) -> np.ndarray:
        """Combine the sources' components [samples, components], which are NaN where absent."""
        return _combined(self.regressions, self.products, sources)


@dataclass(frozen=True)
class Predictor:
    components: dict[str, Components]
    targets: dict[str, TargetPredictor]

    @classmethod
    def fit(cls, cohort: Cohort, targets: Sequence[str]) -> Self:
        """Fit on the training samples. Accuracy is from the test samples, or else validation."""
        layout = cohort.layout
        inner = first_rows(cohort, layout.inner, _MOST_FITTED)
        validation, test = (
            first_rows(cohort, rows, _MOST_JUDGED) for rows in (layout.validation, layout.test)
        )
        if not len(validation):  # The training samples lie in a random order.
            inner, validation = inner[: len(inner) * 4 // 5], inner[len(inner) * 4 // 5 :]
        components = {view: _components(inner, n) for n, view in enumerate(cohort.views)}
        fitting = _Fitting(cohort, components, inner, validation, test)
        fitted = {view: fitting.target(view) for view in targets}
        return cls(components, {view: one for view, one in fitted.items() if one})

    def target(self, view: str) -> TargetPredictor:
        if view not in self.targets:
            raise UserError(f"Too few training samples have both {view} and another view.")
        return self.targets[view]

    def save(self, folder: str) -> None:
        arrays = {
            f"{view}/{k}": v for view, c in self.components.items() for k, v in vars(c).items()
        }
        for view, one in self.targets.items():
            arrays |= {f"{view}/products": one.products, f"{view}/r": one.accuracy.to_numpy()}
            for source, regression in one.regressions.items():
                arrays |= {f"{view}/{source}/{k}": v for k, v in vars(regression).items()}
        content = {name: np.ascontiguousarray(array, np.float32) for name, array in arrays.items()}
        storage.write_bytes(storage.join(folder, _FILE), safetensors.numpy.save(content))
        sources = {view: list(one.regressions) for view, one in self.targets.items()}
        formats.write_manifest(folder, "predictor", {"sources": sources})

    @classmethod
    def load(cls, folder: str, features: Mapping[str, Sequence[str]]) -> Self:
        sources = formats.read_manifest(folder, "predictor")["sources"]
        arrays = safetensors.numpy.load(storage.read_bytes(storage.join(folder, _FILE)))

        def parts(prefix: str, kind: Any) -> list[np.ndarray]:
            return [arrays[f"{prefix}/{field.name}"] for field in fields(kind)]

        targets = {
            view: TargetPredictor(
                {s: ViewRegression(*parts(f"{view}/{s}", ViewRegression)) for s in own},
                arrays[f"{view}/products"],
                _accuracy_table(arrays[f"{view}/r"], features[view], own),
            )
            for view, own in sources.items()
        }
        return cls({view: Components(*parts(view, Components)) for view in features}, targets)


class _Fitting:
    def __init__(self, cohort: Cohort, components: dict[str, Components], *roles: Rows) -> None:
        """`roles` are the inner, validation and test rows."""
        self.cohort, self.components, self.roles = cohort, components, roles
        self.reduced = [
            {
                view: np.where(rows.present[:, [n]], own.of(rows.views[n]), np.nan)
                for n, (view, own) in enumerate(components.items())
            }
            for rows in roles
        ]

    def target(self, view: str) -> TargetPredictor | None:
        inner, validation, test = self.reduced
        is_inner = np.arange(len(inner[view]) + len(validation[view])) < len(inner[view])
        y, first, last = np.vstack([inner[view], validation[view]]), {}, {}
        for source in (name for name in inner if name != view):
            x = np.vstack([inner[source], validation[source]])
            both = _has(x) & _has(y)
            if both[is_inner].sum() >= _FEWEST_FITTED and both[~is_inner].sum() >= _FEWEST_JUDGED:
                first[source], last[source] = ViewRegression.fit(x[both], y[both], is_inner[both])
        if not first:
            return None
        columns = [*(fit(validation[s]) for s, fit in first.items()), validation[view]]
        known = np.column_stack([_has(column) for column in columns]).astype(float)
        flat = np.stack([np.nan_to_num(column).ravel() for column in columns])
        products = flat @ flat.T / (known.T @ known).clip(1)
        role, fits = (2, last) if _has(test[view]).sum() >= _FEWEST_FITTED else (1, first)
        return TargetPredictor(last, products, self._accuracy(view, role, fits, products))

    def _accuracy(
        self, view: str, role: int, fits: dict[str, ViewRegression], products: np.ndarray
    ) -> pd.DataFrame:
        reduced, fitted = self.reduced[role], self.cohort.preprocessors[view]
        truth = self.roles[role].views[self.cohort.views.index(view)]
        columns = np.full((len(fitted.features), 1 + len(fits)), np.nan, np.float32)
        for number, sources in enumerate([list(fits), *([source] for source in fits)]):
            predicted = _combined(fits, products, {source: reduced[source] for source in sources})
            rows = np.flatnonzero(_has(predicted) & _has(reduced[view]))
            if len(rows) >= _FEWEST_JUDGED:
                pair = self.components[view].features(predicted[rows]), dense(truth[rows])
                columns[:, number] = correlations(*map(fitted.undone, pair))
        return _accuracy_table(columns, fitted.features, list(fits))


def _has(components: np.ndarray) -> np.ndarray:
    return ~np.isnan(components[:, 0])


def _combined(
    regressions: Mapping[str, ViewRegression],
    products: np.ndarray,
    sources: Mapping[str, np.ndarray],
) -> np.ndarray:
    """Weigh the predictions of each sample's own views, as suited them best in validation."""
    numbers = np.array([n for n, view in enumerate(regressions) if view in sources])
    each = np.stack([fit(sources[view]) for view, fit in regressions.items() if view in sources])
    patterns, kinds = np.unique(~np.isnan(each[..., 0]).T, axis=0, return_inverse=True)
    combined = np.full(each.shape[1:], np.nan, np.float32)
    for kind, pattern in enumerate(patterns):
        own, weights = numbers[pattern], np.ones(1)
        if len(own) > 1:
            # Products come from different samples, so they need not be positive definite.
            values, vectors = np.linalg.eigh(products[np.ix_(own, own)])
            roots = np.sqrt(values.clip(0) + 0.01 * values.max() + 1e-30)
            weights = nnls((vectors * roots).T, products[own, -1] @ vectors / roots)[0]
        if len(own):
            combined[kinds == kind] = np.tensordot(weights, each[pattern][:, kinds == kind], 1)
    return combined


def _accuracy_table(r: np.ndarray, features: Sequence[str], sources: Sequence[str]) -> pd.DataFrame:
    columns = ["r", *(f"r_from_{source}" for source in sources)]
    return pd.DataFrame(r, pd.Index(features, name="feature"), columns)


def first_rows(cohort: Cohort, rows: range, most: int) -> Rows:
    """Load the first shards of a role, which are a random sample of it."""
    layout = cohort.layout
    most = min(most, _MOST_CELLS_HELD // sum(layout.widths), len(rows))
    stop = min(bound for bound in layout.bounds if bound >= rows.start + most)
    return cohort.shards.load(range(rows.start, stop))


def _components(rows: Rows, number: int) -> Components:
    view = rows.views[number][np.flatnonzero(rows.present[:, number])]
    affordable = max(_FEWEST_COMPONENTS, _MOST_DIRECTION_CELLS // view.shape[1])
    count = max(1, min(_MOST_COMPONENTS, affordable, view.shape[1], len(view) - 1))
    if isinstance(view, SparseView):
        return Components.fit(view.deviations, view.background, count)
    return Components.fit(view, 0, count)
