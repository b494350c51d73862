"""The path diagram: which views are linked, and how strongly."""

import math
from collections.abc import Sequence
from itertools import combinations
from typing import Any, NamedTuple

from dlvpm_dist.errors import UserError, some, suggestion


class Edge(NamedTuple):
    a: str
    b: str
    weight: float = 1.0


def resolve_edges(given: Sequence[Sequence[Any]] | None, views: Sequence[str]) -> list[Edge]:
    """Check `[view, view]` or `[view, view, weight]` entries. None links all pairs."""
    if given is None:
        return [Edge(a, b) for a, b in combinations(views, 2)]
    edges: dict[frozenset[str], Edge] = {}
    for entry in given:
        edge = _parse(entry, views)
        if edges.setdefault(frozenset(edge[:2]), edge).weight != edge.weight:
            raise UserError(f"{edge.a} and {edge.b} are linked twice, with different weights.")
    linked = [edge for edge in edges.values() if edge.weight > 0]
    if lone := [view for view in views if not any(view in edge[:2] for edge in linked)]:
        raise UserError(f"no edge reaches {some(lone)}. Link each view, or remove it.")
    return linked


def _parse(entry: Sequence[Any], views: Sequence[str]) -> Edge:
    if isinstance(entry, str) or len(entry) not in (2, 3):
        raise UserError(f"an edge is [view, view] or [view, view, weight], not {entry!r}.")
    a, b = str(entry[0]), str(entry[1])
    for name in (a, b):
        if name not in views:
            raise UserError(f"an edge names '{name}', which is no view. {suggestion(name, views)}")
    if a == b:
        raise UserError(f"an edge links '{a}' to itself.")
    weight = entry[2] if len(entry) == 3 else 1.0
    if not isinstance(weight, int | float) or not 0 <= weight < math.inf:
        raise UserError(f"the edge {a}-{b} needs a weight of 0 or more, not {weight!r}.")
    return Edge(a, b, float(weight))


def edges_of_matrix(matrix: Sequence[Sequence[float]], views: Sequence[str]) -> list[Edge]:
    """The edges of a path matrix whose rows and columns follow `views`."""
    size = len(views)
    if len(matrix) != size or any(len(row) != size for row in matrix):
        raise UserError(f"The path matrix must be {size} x {size}: a row and column for each view.")
    if any(matrix[i][i] != 0 for i in range(size)):
        raise UserError("The path matrix must have zeros on its diagonal.")
    pairs = list(combinations(range(size), 2))
    for i, j in pairs:
        if matrix[i][j] != matrix[j][i]:
            raise UserError(
                f"The path matrix must be symmetric, as direction is not estimated, but "
                f"{views[i]}-{views[j]} is {matrix[i][j]} one way and {matrix[j][i]} the other."
            )
    return [Edge(views[i], views[j], float(matrix[i][j])) for i, j in pairs]
