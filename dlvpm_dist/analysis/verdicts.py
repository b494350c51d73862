"""A run's verdict on each DLV, which decides what its report and analyses speak of."""

import numpy as np
import pandas as pd

from dlvpm_dist.analysis.finished_run import OUT_OF_FOLD, FinishedRun
from dlvpm_dist.analysis.novelty import judge_dlvs, judged_edges
from dlvpm_dist.analysis.scores import neighbours
from dlvpm_dist.data.leftover_confounds import without_leftovers
from dlvpm_dist.data.score_table import dlv_names, read_parquet

VERDICTS = "summary/dlvs.parquet"
MOST_INFLUENCES = 2**26
# A fold's DLV then shares half of its variance with the main model's.
LIKENESS_TO_RETURN = 0.7


def judge_run(run: FinishedRun) -> pd.DataFrame | None:
    """Judge the DLVs out of fold if cross-validation has run, and else in the test samples.

    Gives None if too few samples were held out.
    """
    cohort, views = run.cohort, run.views()
    if is_cross_validated := run.has(OUT_OF_FOLD):
        samples, by_view = cohort.patients[: cohort.layout.n_adjusted], run.out_of_fold()
        scores = np.stack([by_view[view].reindex(samples) for view in views])
        batches = cohort.batches_of(samples, samples[: cohort.layout.n_training])
        scores = without_leftovers(scores, batches)
    else:
        scores = run.for_headlines(run.stacked(cohort.layout.test))
    n_dlvs = scores.shape[2]
    scores = scores[:, :: 1 + scores[0].size * len(run.edges) // MOST_INFLUENCES]
    edges = judged_edges(scores, views, run.job.paths)
    if not edges:
        return None
    table = judge_dlvs(run.stacked(cohort.layout.training), scores, views, edges)
    table = table.assign(dlv=dlv_names(n_dlvs), edges=len(edges))
    if not is_cross_validated:
        return table
    likeness = np.array(run.read_json("cross_validation/summary.json")["stability"])
    return table.assign(likeness=likeness, returns=likeness >= LIKENESS_TO_RETURN)


def holding_edges(run: FinishedRun) -> dict[str, list[tuple[str, str]]] | None:
    """List the DLVs that hold up, each with the edges on which it does. None if that is unknown."""
    if run.applied:
        names = run.read_json("apply.json").get("holding_dlvs")
        return None if names is None else {dlv: [] for dlv in names}
    table = read_parquet(run.location(VERDICTS)) if run.has(VERDICTS) else None
    if table is None or "holding_edges" not in table:
        table = run.cached(judge_run)
    if table is None:
        return None
    pairs = (
        table[table["holds_up"]]
        .set_index("dlv")["holding_edges"]
        .str.findall(r"([^:]+):([^,]+)(?:, )?")
    )
    # One that holds up only over all edges together is taken to do so on each.
    return {dlv: own or run.edges for dlv, own in pairs.items()}


def linked_views(run: FinishedRun, view: str, edges: list[tuple[str, str]]) -> list[str]:
    """List a view's neighbours in which a DLV holds up, given the edges on which it does.

    Any edge of the neighbour's will do. A view of noise therefore has no say in its own test.
    """
    return [other for other in neighbours(view, run.edges) if reaches(edges, other)]


def reaches(edges: list[tuple[str, str]], view: str) -> bool:
    return any(view in edge for edge in edges)
