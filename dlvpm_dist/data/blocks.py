"""Blocks of raw values, which stay sparse if their file was."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse, vstack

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
