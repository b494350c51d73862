"""Per-tile features that were computed elsewhere, in the HDF5 files of CLAM and TRIDENT."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dlvpm_dist import storage
from dlvpm_dist.errors import UserError, import_extra, some

FEATURE_SUFFIXES = (".h5", ".hdf5")


@dataclass(frozen=True)
class TileFeatures:
    features: np.ndarray
    """float32 [tiles, features]."""
    coords: np.ndarray
    """[tiles, (x, y)]: each tile's top left corner in level-0 pixels."""
    extent: int | None
    """A tile's side in level-0 pixels. None if the file has one tile and does not say."""


def read_features(location: str) -> TileFeatures:
    h5py = import_extra("h5py", "slides")
    with storage.open_file(location) as stream:
        try:
            with h5py.File(stream) as file:
                features, coords = (
                    _matrix(file, name, location) for name in ("features", "coords")
                )
                stated_extent = file["coords"].attrs.get("patch_size_level0")
        except OSError as error:
            raise UserError(f"{location} cannot be read as HDF5: {error}") from error
    if coords.shape != (len(features), 2):
        raise UserError(
            f"{location} has features for {len(features):,} tiles, but its coords have the shape "
            f"{coords.shape}. It needs one x and y for each tile; extract the features again."
        )
    broken = np.flatnonzero(~np.isfinite(features).all(axis=1))
    if broken.size:
        raise UserError(
            f"{location}: the features of tile {some(broken)} are not finite numbers. "
            "Extract them again, in float32 if half precision overflowed."
        )
    coords = coords.astype(np.int64)
    extent = _spacing(coords) if stated_extent is None else int(stated_extent)
    return TileFeatures(features.astype(np.float32, copy=False), coords, extent)


def _matrix(file: Any, name: str, location: str) -> np.ndarray:
    if name not in file:
        raise UserError(
            f"{location} has no '{name}' dataset; it holds: {some(file, 6) or 'nothing'}. "
            "Give the file that feature extraction wrote, with both 'features' and 'coords'."
        )
    values = np.asarray(file[name])
    # Some published feature sets keep a batch axis of length one.
    values = values[0] if values.ndim == 3 and len(values) == 1 else values
    if values.ndim != 2 or values.dtype.kind not in "fiu":
        raise UserError(
            f"{location}: '{name}' must be numbers with one row for each tile, but it is "
            f"{values.dtype} of shape {values.shape}. Give tile features, not slide features."
        )
    return values


def _spacing(coords: np.ndarray) -> int | None:
    """The commonest step between tiles in a row or column. CLAM starts a grid at each contour."""
    steps = []
    for along, across in (coords.T, coords.T[::-1]):
        order = np.lexsort((along, across))
        steps.append(np.diff(along[order])[np.diff(across[order]) == 0])
    values, counts = np.unique(np.concatenate(steps), return_counts=True)
    return int(values[counts.argmax()]) if values.size else None
