"""Samples in the space of the DLVs, and what is left there of the confounds."""

import pandas as pd
from scipy.cluster.hierarchy import leaves_list, linkage

from dlvpm_dist.report import charts
from dlvpm_dist.report.chart import COLORS, Axis, Chart
from dlvpm_dist.report.parts import MOST_DLVS_SHOWN, Figure, Part, Section
from dlvpm_dist.report.wording import dlv_title, listing

_LEVEL = 0.05
_MOST_LABELS, _MOST_COLUMNS_TRIED = 2, 500
_MOST_ROWS = 20


def most_associated_labels(dlvs: pd.DataFrame, clinical: pd.DataFrame) -> list[str]:
    """The categorical columns that explain most of the DLVs' variance, beyond chance."""
    explained = {}
    for name, labels in clinical.iloc[:, :_MOST_COLUMNS_TRIED].reindex(dlvs.index).items():
        known, levels = dlvs[labels.notna()], labels.nunique()
        if 2 <= levels <= len(COLORS) and len(known) > max(levels, len(dlvs) / 2):
            within = (known - known.groupby(labels).transform("mean")).var() / known.var()
            explained[name] = 1 - within.mean() * (len(known) - 1) / (len(known) - levels)
    return sorted(explained, key=explained.__getitem__, reverse=True)[:_MOST_LABELS]


def scatter_plots(dlvs: pd.DataFrame, labels: pd.DataFrame, who: str) -> Section:
    """`labels` has a column for each colouring, and may have none."""
    names = list(dlvs.columns[:6])
    pairs = list(zip(names[::2], names[1::2], strict=False))
    pairs += [(names[0], names[-1])] if pairs and len(names) % 2 else []
    labels = labels.reindex(dlvs.index)
    colorings = {f", by {name}": groups_of(column) for name, column in labels.items()}
    parts: list[Part] = []
    for by, groups in (colorings or {"": pd.Series(index=dlvs.index, dtype="category")}).items():
        for x, y in pairs:
            titles = dlv_title(x), dlv_title(y)
            plot = charts.scatter(dlvs[x], dlvs[y], *titles, groups)
            parts.append(Figure(" and ".join(titles) + by, plot, patient_level=True))
        if not pairs:
            rank = dlvs["dlv1"].rank(pct=True)
            plot = charts.scatter(dlvs["dlv1"], rank, "DLV 1", "Share of samples below", groups)
            parts.append(Figure(f"DLV 1{by}", plot, patient_level=True))
    return Section(
        "Samples",
        "",
        f"Each dot is one of {len(dlvs):,} {who} samples, placed by the mean of their views' "
        "DLVs. Unless a label is one of the job's targets, the model never saw it. A DLV's sign is "
        "arbitrary.",
        parts,
    )


def map_section(
    embedding: pd.DataFrame, factors: pd.DataFrame, labels: pd.DataFrame, is_guided: bool
) -> Section:
    """`embedding` is a `sample_map` of these factors. `labels` may have no column."""
    labels, found = labels.reindex(embedding.index), embedding["cluster"].max()
    if found:
        labels.insert(0, "cluster", cluster_labels(embedding), allow_duplicates=True)
    colorings = list(labels.items()) or [("", pd.Series(index=embedding.index, dtype=object))]
    parts: list[Part] = [
        Figure(f"Map, by {name}" if name else "Map", map_chart(embedding, column), True)
        for name, column in (colorings if factors.shape[1] > 1 else [])
    ]
    parts.append(
        Figure("Heat map", heat_map_chart(factors.loc[embedding.index], labels.iloc[:, :1]), True)
    )
    share, who = (embedding["cluster"] > 0).mean(), "test" if is_guided else "training and test"
    return Section(
        "A map of the samples",
        f"{found} stable clusters hold {share:.0%} of the samples."
        if found
        else "No division into clusters is stable.",
        "Samples are placed by the factors of the DLVs that hold up, with t-SNE if there are more "
        "than two, so only nearness means something. A cluster is a dense group that returns in "
        "random halves of the samples. In the heat map, orange is high and blue is low.",
        parts,
        basis=f"Based on {len(embedding):,} {who} samples.",
        files=["summary/map.csv"],
    )


def cluster_labels(embedding: pd.DataFrame) -> pd.Series:
    return embedding["cluster"].astype("Int64").mask(embedding["cluster"] == 0)


def map_chart(embedding: pd.DataFrame, labels: pd.Series) -> Chart:
    chart = charts.scatter(embedding["x"], embedding["y"], "", "", groups_of(labels))
    chart.x, chart.y = (Axis(axis.low, axis.high, labels={}) for axis in (chart.x, chart.y))
    return chart


def heat_map_chart(factors: pd.DataFrame, labels: pd.DataFrame) -> Chart:
    """Order the samples by Ward's clustering, below a strip for each column of labels."""
    ordered = factors.iloc[leaves_list(linkage(factors, "ward")), :_MOST_ROWS]
    strips = {name: groups_of(column) for name, column in labels.items()}
    return charts.sample_heat_map(ordered.rename(columns=dlv_title), strips)


def leakage(table: pd.DataFrame) -> Section:
    table = table.assign(starred=table["p"] < _LEVEL / len(table))
    dlvs = table["dlv"].unique()[:MOST_DLVS_SHOWN]
    parts = []
    for confound, page in table.groupby("confound", sort=False):
        shown = page.assign(share=page["adjusted_r2"].clip(lower=0))
        plot = charts.dlv_heat_map(shown, pd.Index(page["view"]).unique(), dlvs, "share", 0.5)
        parts.append(Figure(f"Variance explained by {confound}", plot))
    found = table[table["starred"]].sort_values("adjusted_r2", ascending=False)
    finding = f"No held-out DLV shows a clear trace of {listing(table['confound'].unique())}."
    if len(found):
        worst = found.iloc[0]
        finding = (
            f"Some held-out DLVs still follow {listing(found['confound'].unique())}: at most "
            f"{worst['adjusted_r2']:.0%} of the variance, in {dlv_title(worst['dlv'])} of "
            f"{worst['view']}. The analyses adjust for the confounds again."
        )
    return Section(
        "Confound leakage",
        finding,
        "Confounds are removed with effects estimated in training samples. Each cell is the "
        "share of a DLV's variance that one still explains in held-out samples, beyond chance. "
        f"A star marks p < {_LEVEL} after Bonferroni's correction.",
        parts,
        files=["summary/leakage.csv"],
    )


def groups_of(labels: pd.Series) -> pd.Series:
    """Categories that the colours can tell apart: quartiles of numbers, or the commonest levels."""
    values = pd.to_numeric(labels, errors="coerce")
    if labels.nunique() > len(COLORS) and values.count() == labels.count():
        quartiles = pd.qcut(values, 4, duplicates="drop")
        return quartiles.cat.rename_categories(lambda span: f"up to {span.right:g}")
    if labels.nunique() > len(COLORS):
        common = labels.value_counts().index[: len(COLORS) - 1]
        labels = labels.where(labels.isin(common) | labels.isna(), "others")
    return labels.astype("category")
