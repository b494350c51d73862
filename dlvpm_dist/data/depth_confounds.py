"""Deciding which views of counts have their technical depth removed, and coding it."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from dlvpm_dist.config.edges import Edge
from dlvpm_dist.data.blocks import dense
from dlvpm_dist.data.matrix import Matrix
from dlvpm_dist.data.pieces import AlignedPiece, AlignedView, Runner
from dlvpm_dist.data.rows import Rows
from dlvpm_dist.data.technical_depth import (
    TechnicalDepth,
    depths_and_abundances,
    is_shared,
    most_abundant,
)
from dlvpm_dist.data.view_fitting import FittedView

_MOST_COLUMNS_TRIED = 256


def remove_shared_depths(
    fitted: Mapping[str, FittedView],
    matrices: Mapping[str, Matrix],
    edges: list[Edge],
    samples: pd.Index,
    inner_sample: Rows,
    runner: Runner,
) -> list[np.ndarray]:
    """Make its technical depth a confound of each view that shares it with a linked view.

    Returns those views' coded columns for all samples, with zeros where the view is absent.
    """
    views, candidates, technical = {}, {}, {}
    for name, one in fitted.items():
        if scaling := one.recipe.preprocessor.depth:
            features = most_abundant(scaling)
            matrix = depths_and_abundances(matrices[name], scaling, features)
            views[name] = AlignedView.of(matrix, samples, runner)
            some = views[name].where(lambda indices: np.isin(indices, inner_sample.index))
            rows = dense(some.values(np.arange(1 + len(features))))[np.argsort(some.indices)]
            candidates[name], depths = TechnicalDepth.fit(features, rows)
            technical[name] = np.full(len(inner_sample), np.nan)
            technical[name][np.isin(inner_sample.index, some.indices)] = depths

    columns_of: Callable[[str], np.ndarray] = partial(
        _columns, list(fitted), inner_sample, technical
    )
    coded = []
    for name, depth in candidates.items():
        linked = [b if a == name else a for a, b, _ in edges if name in (a, b)]
        if is_shared(technical[name], [columns_of(other) for other in linked]):
            one, view = fitted[name], views[name]
            preprocessor = replace(one.recipe.preprocessor, technical_depth=depth)
            one.recipe = replace(one.recipe, preprocessor=preprocessor)
            one.notes.append("A linked view shares its depth, which is removed as a confound")
            coded.append(np.zeros((len(samples), depth.coding.width), np.float32))
            parts = runner([partial(_coded, piece, depth) for piece in view.pieces])
            coded[-1][view.indices] = np.concatenate(list(parts))
    return coded


def _columns(
    names: list[str], sample: Rows, technical: Mapping[str, np.ndarray], name: str
) -> np.ndarray:
    """What of a view might follow another's depth: its own depth, or else its features."""
    if name in technical:
        return technical[name][:, None]
    view, width = sample.views[names.index(name)], sample.views[names.index(name)].shape[1]
    mixing = np.eye(min(width, _MOST_COLUMNS_TRIED), dtype=np.float32)
    if width > _MOST_COLUMNS_TRIED:
        mixing = np.random.default_rng(0).standard_normal((width, len(mixing)), np.float32)
    return np.where(sample.present[:, names.index(name), None], view @ mixing, np.nan)


def _coded(piece: AlignedPiece, depth: TechnicalDepth) -> np.ndarray:
    return depth.coded(dense(piece.values()))
