"""Blocks of raw values, which stay sparse if their file was."""

from collections.abc import Callable, Sequence
from itertools import product
from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse, vstack

from dlvpm_dist.threads import on_threads

CELLS_IN_TILE = 2**17
"""Few enough that the temporaries stay in the processor's cache."""
_ROWS_IN_TILE = 512

type Block = np.ndarray | csr_array
"""float32 [samples, features]. A dense one has NaN for a missing cell; a sparse one has none."""


def dense(values: Any) -> np.ndarray:
    """A dense or sparse matrix as dense float32. Too large a number becomes an infinity."""
    with np.errstate(over="ignore"):
        if hasattr(values, "toarray"):
            values = values.toarray()
        return np.asarray(values, np.float32)


def as_block(values: Any) -> Block:
    """A matrix as a block. A sparse one with gaps or infinities becomes dense."""
    if not issparse(values):
        return dense(values)
    values = values.tocsr()
    block = csr_array((dense(values.data), values.indices, values.indptr), values.shape)
    if not block.has_canonical_format:
        block = block.copy()
        block.sum_duplicates()
    return block if np.isfinite(block.data).all() else dense(block)


def with_values(block: csr_array, values: np.ndarray) -> csr_array:
    """A block with other numbers in its stored cells."""
    return csr_array((values, block.indices, block.indptr), block.shape)


def take_columns(block: Block, columns: np.ndarray) -> Block:
    return block[:, columns] if issparse(block) else block.take(columns, axis=1)


def stacked(blocks: Sequence[Block]) -> Block:
    """One block beneath another."""
    if len(blocks) == 1:
        return blocks[0]
    if all(map(issparse, blocks)):
        return vstack(blocks, format="csr")
    return np.concatenate([dense(block) for block in blocks])


def spans(length: int, size: int) -> list[slice]:
    """Cut a length into slices of about this size, or of one if it is less."""
    return [slice(start, start + max(1, size)) for start in range(0, length, max(1, size))]


def map_tiles(
    function: Callable[[np.ndarray, slice], np.ndarray],
    values: np.ndarray,
    out: np.ndarray | None = None,
) -> np.ndarray:
    """Map values a tile at a time, on several threads. The function is told the tile's columns."""
    mapped = np.empty(values.shape, np.float32) if out is None else out
    height = min(max(1, len(values)), _ROWS_IN_TILE)

    def fill(tile: tuple[slice, slice]) -> None:
        mapped[tile] = function(values[tile], tile[1])

    columns = spans(values.shape[1], CELLS_IN_TILE // height)
    on_threads(fill, [*product(spans(len(values), height), columns)])
    return mapped


def filled_with_means(values: np.ndarray) -> np.ndarray:
    """Put each column's mean in its gaps, or 0 if it has no number."""
    if (is_known := np.isfinite(values)).all():
        return values
    means = values.sum(0, where=is_known) / is_known.sum(0).clip(1)
    return np.where(is_known, values, means.astype(np.result_type(values, np.float32)))
