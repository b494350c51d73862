"""What each DLV is: one factor for each sample, the variance that it explains, and its loadings."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from dlvpm_dist.analysis.finished_run import FinishedRun
from dlvpm_dist.data.score_table import dlv_names
from dlvpm_dist.data.sparse_view import SparseView
from dlvpm_dist.maths.factors import FeatureMoments, expected_factors, reliabilities
from dlvpm_dist.report import charts
from dlvpm_dist.report.chart import Chart
from dlvpm_dist.report.parts import MOST_DLVS_SHOWN, Figure, Notes, Part, Section
from dlvpm_dist.report.wording import counted, dlv_title, listing, number

_MOST_SAMPLES, _FEWEST_SAMPLES, _MOST_NAMED = 20_000, 5, 4
_LEVEL, _SHARE_TO_MATTER = 0.05, 0.02


def factor_table(run: FinishedRun) -> pd.DataFrame:
    """Combine each sample's views, which count by how they agreed in validation."""
    views, cohort = run.views(), run.cohort
    edges = run.metrics.get("validation", {}).get("edges") or run.metrics["training"]["edges"]
    factors = expected_factors(run.stacked(cohort.layout.everyone), reliabilities(edges, views))
    table = pd.DataFrame(factors.astype(np.float32), cohort.patients, run.dlv_names)
    table.insert(0, "split", run.split_of)
    return table.sort_index().rename_axis("sample").reset_index()


def feature_tables(run: FinishedRun) -> dict[str, pd.DataFrame]:
    """Give `loadings` in the training samples, and `variance_explained` in the test samples."""
    layout = run.cohort.layout
    features = {view: one.features for view, one in run.cohort.preprocessors.items()}
    tables = {"loadings": loading_table(_moments(run, layout.training), features)}
    if held_out := _moments(run, layout.test):
        tables["variance_explained"] = variance_table(held_out)
    return tables


def loading_table(
    moments: Mapping[str, FeatureMoments], features: Mapping[str, Sequence[str]]
) -> pd.DataFrame:
    loadings = {
        view: pd.DataFrame(own.loadings, features[view], dlv_names(own.n_dlvs), np.float32)
        for view, own in moments.items()
    }
    return pd.concat(loadings, names=["view", "feature"]).reset_index()


def variance_table(moments: Mapping[str, FeatureMoments]) -> pd.DataFrame:
    shares = {
        view: pd.Series(own.variance_explained, dlv_names(own.n_dlvs), name="r2")
        for view, own in moments.items()
    }
    return pd.concat(shares, names=["view", "dlv"]).reset_index()


def _moments(run: FinishedRun, rows: range) -> dict[str, FeatureMoments]:
    cohort, layout = run.cohort, run.cohort.layout
    if not (shards := layout.shards_within(rows[:_MOST_SAMPLES])):
        return {}
    scores = run.stacked(range(rows.start, layout.rows_of(shards[-1]).stop))
    moments = [FeatureMoments(width, scores.shape[2]) for width in layout.widths]
    for shard in cohort.shards.read(shards):
        for view, own in enumerate(moments):
            has = np.flatnonzero(shard.present[:, view])
            values = shard.views[view][has]
            values = values.deviations if isinstance(values, SparseView) else values
            own.add(values, scores[view, shard.index[has] - rows.start])
    pairs = zip(cohort.views, moments, strict=True)
    return {view: own for view, own in pairs if own.count >= _FEWEST_SAMPLES}


def dlv_cards(tables: Mapping[str, pd.DataFrame]) -> Section:
    """Describe each DLV that holds up. `tables` are the summary's, and any `gsea` and
    `association`."""
    shares = tables["variance_explained"].pivot_table("r2", "view", "dlv", sort=False)
    plot = variance_chart(shares.iloc[:, :MOST_DLVS_SHOWN])
    parts: list[Part] = [Figure("Variance explained", plot)]
    holding = tables["dlvs"].query("holds_up")["dlv"]
    parts += [
        Notes(dlv_title(dlv), _card(dlv, shares[dlv], tables)) for dlv in holding[:MOST_DLVS_SHOWN]
    ]
    totals = [f"{share:.0%} of {view}" for view, share in shares[holding].sum(axis=1).items()]
    matter = int((shares[holding].max() >= _SHARE_TO_MATTER).sum())
    return Section(
        "What each DLV is",
        f"The DLVs that hold up explain {listing(totals, 9)}. "
        f"{counted(matter, 'DLV')} explain{'s' * (matter == 1)} {_SHARE_TO_MATTER:.0%} or more of "
        "some view."
        if len(holding)
        else "",
        "Shares are of the variance of a view's preprocessed features in the test samples. Beside "
        "each feature is its loading: its correlation with that view's DLV in training samples.",
        parts,
        files=["summary/variance_explained.csv", "summary/loadings.csv", "factors.parquet"],
    )


def variance_chart(shares: pd.DataFrame) -> Chart:
    """Draw shares [views, dlvs] as percentages."""
    shown = 100 * shares.rename(columns=dlv_title)
    chart = charts.heat_map(shown, shown < 0, max(10, shown.max(axis=None)), digits=1)
    return replace(chart, x=replace(chart.x, title="Per cent of the view's variance"))


def _card(dlv: str, shares: pd.Series, tables: Mapping[str, pd.DataFrame]) -> list[str]:
    def strongest(rows: pd.DataFrame, name: str, value: str) -> str:
        top = rows.sort_values(value, key=abs, ascending=False).drop_duplicates(name)[:_MOST_NAMED]
        return ", ".join(f"{n} ({number(v)})" for n, v in zip(top[name], top[value], strict=True))

    lines = [
        f"{view}, {shares[view]:.1%}: {strongest(rows, 'feature', dlv)}"
        for view, rows in tables["loadings"].groupby("view", sort=False)
        if view in shares
    ]
    links = {
        "Gene sets": ("gsea", "gene_set", "p_all_dlvs"),
        "Clinical": ("association", "variable", "fdr"),
    }
    for title, (analysis, name, p) in links.items():
        if (table := tables.get(analysis)) is not None and p in table:
            found = table[(table["dlv"] == dlv) & (table[p] < _LEVEL)]
            lines.append(f"{title}: {strongest(found, name, 'r') if len(found) else 'none found'}")
    return lines
