"""Methods side by side on the same held-out samples, with a paired bootstrap."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from dlvpm_dist.analysis.design import Adjustment, confound_matrix
from dlvpm_dist.analysis.inference import block_sizes, paired_summary, require_draws, row_groups
from dlvpm_dist.analysis.scores import Edges, Scores, shared_patients, view_scores
from dlvpm_dist.errors import UserError
from dlvpm_dist.maths.metrics import redundancy_free_correlations


def compare_methods(
    methods: Mapping[str, Scores],
    edges: Edges,
    confounds: pd.DataFrame | None = None,
    resamples: int = 2_000,
    seed: int = 0,
    weights: Sequence[float] | None = None,
) -> pd.DataFrame:
    """One row for each method: its `score`, and its `difference` from the first method.

    The score is the redundancy-free correlation, averaged over DLVs and, by their `weights`, edges.
    Every method and edge sees the same resamples. Intervals are 95% percentile intervals.
    """
    require_draws(resamples, "resamples")
    edges = list(edges)
    tables = [
        {f"{name}'s {v}": view_scores(scores, v) for v in edge for name, scores in methods.items()}
        for edge in edges
    ]
    if len({table.shape[1] for edge in tables for table in edge.values()}) != 1:
        raise UserError("Methods can be compared only at the same number of DLVs.")
    members = [shared_patients(edge) for edge in tables]
    patients = members[0].append(members[1:]).unique().sort_values()
    present = np.column_stack([patients.isin(member) for member in members])
    design = confound_matrix(confounds, patients)

    values = []  # for each edge, [2, methods, samples, dlvs]
    for edge, has in zip(tables, present.T, strict=True):
        stack = np.stack([table.reindex(patients).to_numpy(float) for table in edge.values()])
        stack[:, has] = Adjustment(design[has]).residuals(stack[:, has])
        values.append(stack.reshape(2, len(methods), *stack.shape[1:]))

    def score(rows: np.ndarray) -> np.ndarray:
        """[resamples, samples] gives [resamples, methods]."""
        per_edge = [
            redundancy_free_correlations(*pair[:, :, rows[:, has]]).mean(axis=-1).T
            for pair, has in zip(values, present.T, strict=True)
        ]
        return np.average(per_edge, axis=0, weights=weights)

    rng, groups, draws = np.random.default_rng(seed), row_groups(present), []
    for size in block_sizes(resamples, values[0].size):
        # Drawing among samples with the same views keeps each edge's sample size.
        rows = np.empty((size, len(patients)), int)
        for group in groups:
            rows[:, group] = rng.choice(group, (size, len(group)))
        draws.append(score(rows))
    table = paired_summary("score", score(np.arange(len(patients))[None])[0], np.concatenate(draws))
    table.insert(0, "method", list(methods))
    return table.assign(patients=len(patients))
