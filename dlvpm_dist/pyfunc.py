"""The loader that MLflow calls for a logged model."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from dlvpm_dist.data.feature_names import match_features
from dlvpm_dist.errors import UserError, some
from dlvpm_dist.estimator import DLVPM, load
from dlvpm_dist.readers.ids import headings

_CONFOUNDS = "clinical"


class _Model:
    """Never transfers: a served score must not depend on the other rows of its request."""

    def __init__(self, folder: str) -> None:
        self.estimator = load(folder)

    def get_raw_model(self) -> DLVPM:
        return self.estimator

    def predict(self, tables: Any, params: None = None) -> Any:
        """A dict of tables gives a dict of scores, and one wide table gives one."""
        if isinstance(tables, pd.DataFrame):
            return self._predict_wide(tables)
        if not isinstance(tables, Mapping):
            raise UserError("Give a dict of tables by view, or one DataFrame with all the columns.")
        views = dict(tables)
        clinical = None if _CONFOUNDS in self.estimator.views_ else views.pop(_CONFOUNDS, None)
        return self._transform(views, clinical)

    def _transform(self, views: Mapping[str, Any], clinical: pd.DataFrame | None) -> Any:
        """A confound that the table lacks gets its average effect."""
        needed, confounds = self.estimator.bundle_.confounds.columns, None
        if clinical is not None and clinical.columns.isin(needed).any():
            confounds = clinical.assign(**{name: None for name in needed if name not in clinical})
        return self.estimator.transform(views, confounds=confounds, transfer=False)

    def _predict_wide(self, table: pd.DataFrame) -> pd.DataFrame:
        names = [
            ":".join(filter(None, map(str, c))) if isinstance(c, tuple) else str(c) for c in table
        ]
        rows = table.set_axis(names, axis=1).reset_index(drop=True).rename_axis("row")
        views = {view: part for view, part in self._split(rows).items() if part.notna().any().any()}
        if not views:
            view, features = next(iter(self.estimator.feature_names_.items()))
            raise UserError(
                f"No column holds a feature of the model. Name them as in '{view}:{features[0]}', "
                f"with samples in rows. The table has {some(table.columns)}."
            )
        confounds = rows.loc[:, rows.columns.isin(self.estimator.bundle_.confounds.columns)]
        scores = self._transform(views, confounds)
        wide = pd.concat([part.add_prefix(f"{view}:") for view, part in scores.items()], axis=1)
        ids = headings.find_column(list(rows), (*headings.PATIENT, *headings.SAMPLE))
        if ids is not None:
            wide.insert(0, rows.columns[ids], rows.iloc[:, ids])
        return wide.set_axis(table.index)

    def _split(self, table: pd.DataFrame) -> dict[str, pd.DataFrame]:
        """Columns are named `view:feature`, or (view, feature), or bare if they are unique."""
        # A sample's depth is judged on all its counts, not only those that the model keeps.
        preprocessors = self.estimator.bundle_.preprocessors
        trained = {view: (one.depth or one).features for view, one in preprocessors.items()}
        parts = {}
        for view in trained:
            ours = table.loc[:, table.columns.str.startswith(f"{view}:")]
            if ours.shape[1]:
                parts[view] = ours.set_axis(ours.columns.str.removeprefix(f"{view}:"), axis=1)
        if parts:
            return parts
        owners: dict[int, str] = {}
        for view, features in trained.items():
            found = match_features(features, list(table.columns))
            for column in found[found >= 0].tolist():
                if owners.setdefault(column, view) != view:
                    name = table.columns[column]
                    raise UserError(
                        f"Both {owners[column]} and {view} have a feature '{name}'. Name the "
                        f"columns by view, as in '{view}:{name}'."
                    )
            parts[view] = table.iloc[:, found[found >= 0]]
        return parts


def _load_pyfunc(folder: str) -> _Model:
    return _Model(folder)
