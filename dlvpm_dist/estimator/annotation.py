"""Writing results into an AnnData or MuData, where scanpy and muon look for them."""

from typing import Any

import numpy as np
import pandas as pd

from dlvpm_dist.data.feature_names import match_features
from dlvpm_dist.readers.ids.identifiers import respell
from dlvpm_dist.readers.objects import feature_labels, labels


def on_rows(table: pd.DataFrame, names: pd.Index) -> pd.DataFrame:
    """Align a table to these sample names, however they are spelt. Others get NaN."""
    return table.reindex(respell(labels(names), table.index)).set_axis(names)


def write_view(data: Any, key: str, scores: pd.DataFrame, loadings: pd.DataFrame) -> None:
    """Write one view's DLVs, and its rows of the loadings. A feature that was not used has NaN."""
    data.obsm[f"X_{key}"] = on_rows(scores, data.obs_names).to_numpy()
    columns = match_features(list(loadings["feature"]), feature_labels(data))
    values = np.full((data.n_vars, scores.shape[1]), np.nan, np.float32)
    values[columns[columns >= 0]] = loadings[scores.columns].to_numpy()[columns >= 0]
    data.varm[f"{key}_loadings"] = values


def write_whole(
    data: Any,
    key: str,
    factors: pd.DataFrame,
    shares: pd.DataFrame,
    predictions: pd.DataFrame | None,
) -> None:
    data.obsm[f"X_{key}"] = on_rows(factors, data.obs_names).to_numpy()
    data.uns[key] = {"variance_explained": shares}
    if predictions is not None:
        table = on_rows(predictions, data.obs_names)
        # HDF5 takes neither text with gaps nor a slash in a name.
        table = table.astype(dict.fromkeys(table.select_dtypes(object), "category"))
        data.obsm[f"{key}_predictions"] = table.rename(columns=lambda name: name.replace("/", "|"))
