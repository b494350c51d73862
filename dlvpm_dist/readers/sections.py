"""One view from several files, one for each section, whose IDs repeat and whose genes differ."""

from collections.abc import Mapping
from functools import partial

import numpy as np
import pandas as pd
from scipy.sparse import csr_array, issparse

from dlvpm_dist.data.blocks import Block, dense
from dlvpm_dist.data.matrix import Matrix, Piece
from dlvpm_dist.readers.draft import Draft

# Files of counts leave out the genes that were not seen. Panels differ in genes that were.
_MOST_COUNTS_UNLISTED = 0.05


def in_section(section: str, name: str) -> str:
    """Make an ID unique among sections. A view of one file has no section's name."""
    return f"{section}_{name}" if section else name


def joined_sections(origin: str, sections: Mapping[str, Matrix], notes: list[str]) -> Draft:
    matrices = list(sections.values())
    everywhere = set.intersection(*(set(matrix.features) for matrix in matrices))
    anywhere = set().union(*(matrix.features for matrix in matrices))
    are_zeros = all(m.absent_is_zero or _lists_seen_genes(m, everywhere) for m in matrices)
    features = pd.Index(sorted(anywhere if are_zeros else everywhere))
    notes = [*notes, f"Joined {len(sections):,} files, and began each ID with its section's name."]
    if partly := len(anywhere - everywhere):
        fate = "count as 0 there" if are_zeros else "are left out"
        notes.append(f"{partly:,} features that some file lacks {fate}.")
    shares = [m.stored_share for m in matrices if m.stored_share is not None]
    is_sparse = len(shares) == len(matrices)
    pieces = [
        Piece(
            [in_section(section, sample) for sample in piece.samples],
            partial(
                _placed, piece, features.get_indexer(matrix.features), len(features), is_sparse
            ),
        )
        for section, matrix in sections.items()
        for piece in matrix.pieces
    ]
    return Draft(
        origin,
        list(features),
        pieces,
        maybe_empty=np.zeros(sum(len(piece.samples) for piece in pieces), bool),
        absent_is_zero=all(matrix.absent_is_zero for matrix in matrices),
        stored_share=float(np.mean(shares)) if is_sparse else None,
        notes=notes,
    )


def _lists_seen_genes(matrix: Matrix, everywhere: set[str]) -> bool:
    """Say whether these are counts, of which the genes that some file lacks hold hardly any."""
    values = np.nan_to_num(dense(matrix.pieces[0].read()))
    partly = [name not in everywhere for name in matrix.features]
    are_counts = values.min() >= 0 and (values == np.rint(values)).all()
    return bool(are_counts and values[:, partly].sum() <= _MOST_COUNTS_UNLISTED * values.sum())


def _placed(piece: Piece, targets: np.ndarray, width: int, is_sparse: bool) -> Block:
    """Move each column to its target, or drop it if that is -1. The rest are zeros."""
    block, kept = piece.read(), np.flatnonzero(targets >= 0)
    if is_sparse and issparse(block):
        ones = np.ones(len(kept), np.float32)
        return block @ csr_array((ones, (kept, targets[kept])), (len(targets), width))
    placed = np.zeros((block.shape[0], width), np.float32)
    placed[:, targets[kept]] = dense(block)[:, kept]
    return placed
