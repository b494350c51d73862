"""PLS path modelling (Wold 1982; Lohmöller 1989), with further components by deflation.

The modes have their textbook names. Mode A weights each feature by its covariance with the
neighbouring views' scores, and is the DLVPM paper's comparator, which the paper calls mode B.
Mode B regresses those scores on the features: it is mode A on a whitened view.
"""

from typing import Literal

import numpy as np

from dlvpm_dist.baselines.linear import Arrays, LinearScorer, centred_views, unit_variance
from dlvpm_dist.errors import UserError

MOST_SWEEPS = 2_000
TOLERANCE = 1e-9


def fit_pls_pm(
    views: Arrays,
    present: Arrays,
    path_matrix: np.ndarray,
    components: int,
    mode: Literal["A", "B"] = "A",
) -> LinearScorer:
    """Fit by the centroid scheme. With more features than samples, mode B interpolates."""
    if mode not in ("A", "B"):
        raise UserError(f"PLS-PM has modes A and B, not '{mode}'.")
    for name, links in zip(views, path_matrix, strict=True):
        linked = [present[other] for other, link in zip(views, links, strict=True) if link]
        if not np.any(present[name] & np.any(linked, axis=0)):
            raise UserError(f"No training sample has both {name} and a view linked to it.")
    means, centred = centred_views(views, present, components)
    blocks = [_Block(name, values, mode, components) for name, values in centred.items()]
    found = []
    for _ in range(components):
        scores = _one_component(blocks, path_matrix)
        found.append([block.deflate(score) for block, score in zip(blocks, scores, strict=True)])
    weights = {
        name: unit_variance(np.column_stack(columns), centred[name], int(present[name].sum()))
        for name, columns in zip(views, zip(*found, strict=True), strict=True)
    }
    return LinearScorer(means, weights)


class _Block:
    """A view in its principal axes, where a sweep's cost does not grow with the features."""

    def __init__(self, name: str, centred: np.ndarray, mode: str, components: int) -> None:
        wide = centred.shape[1] > len(centred)
        variances, vectors = np.linalg.eigh(centred @ centred.T if wide else centred.T @ centred)
        kept = variances > 1e-10 * variances[-1]
        if kept.sum() < components:
            raise UserError(
                f"{name} varies in only {kept.sum()} directions, so PLS-PM cannot find "
                f"{components} components. Lower model.n_dlvs."
            )
        lengths = np.sqrt(variances[kept])
        self.centred = centred
        self.basis = vectors[:, kept] if wide else centred @ vectors[:, kept] / lengths
        self.lengths = lengths
        self.values = self.basis * lengths if mode == "A" else self.basis
        # The textbook start is equal weights. The small term serves views whose rows sum to zero.
        self.start = centred.sum(axis=1) + 1e-6 * self.basis @ lengths

    def deflate(self, score: np.ndarray) -> np.ndarray:
        """Remove a unit score from the view, and return the feature weights that give it."""
        self.values = self.values - np.outer(score, score @ self.values)
        return self.centred.T @ (self.basis @ (score @ self.basis / self.lengths**2))

    def score(self, proxy: np.ndarray) -> np.ndarray:
        """The outer step: the unit score that follows from an inner estimate."""
        score = self.values @ (proxy @ self.values)
        return score / np.linalg.norm(score)


def _one_component(blocks: list[_Block], path_matrix: np.ndarray) -> np.ndarray:
    """[views, samples]. Views update in turn, which raises the criterion at every step."""
    scores = np.stack([block.score(block.start) for block in blocks])
    for _ in range(MOST_SWEEPS):
        previous = scores.copy()
        for i, block in enumerate(blocks):
            signs = np.where(scores @ scores[i] < 0, -1, 1)
            scores[i] = block.score(path_matrix[i] * signs @ scores)
        if np.abs(scores - previous).max() < TOLERANCE:
            break
    return scores * _agreeing_signs(path_matrix * (scores @ scores.T))[:, None]


def _agreeing_signs(linked: np.ndarray) -> np.ndarray:
    """Signs that make linked scores correlate positively, along the strongest spanning tree."""
    signs = np.zeros(len(linked))
    while not signs.all():
        reach = np.abs(linked) * np.outer(signs != 0, signs == 0)
        if reach.any():
            known, new = np.unravel_index(reach.argmax(), reach.shape)
            signs[new] = signs[known] * np.sign(linked[known, new])
        else:
            signs[np.flatnonzero(signs == 0)[0]] = 1
    return signs
