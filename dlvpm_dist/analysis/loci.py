"""Which features of a view go with the DLVs of other views, by max-statistic permutation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from dlvpm_dist.analysis.base import Inference, Tables
from dlvpm_dist.analysis.design import Adjustment, confound_matrix
from dlvpm_dist.analysis.finished_run import FinishedRun, patients_of
from dlvpm_dist.analysis.resampling import block_sizes, require_draws, row_groups
from dlvpm_dist.analysis.scores import Scores, shared_patients, view_scores
from dlvpm_dist.analysis.verdicts import linked_views, reaches
from dlvpm_dist.config.section import Draws, Names
from dlvpm_dist.data.blocks import filled_with_means
from dlvpm_dist.errors import UserError
from dlvpm_dist.report import charts
from dlvpm_dist.report.parts import Figure, Part, Section, Table, shown_dlvs
from dlvpm_dist.report.wording import counted, dlv_title, listing, numbers, p_values

# A block of correlations this size stays in the processor's cache between passes.
LOCI_AT_ONCE = 512
COLUMNS_AT_ONCE = 640
# Sparse features tie with their permutations, and float32 must not break those ties.
TIE = 1e-5
_ROUNDING = 1e-4
LINKED = "linked views"
_LEVEL = 0.05
_COLUMNS = [
    "view",
    "against",
    "feature",
    "dlv",
    "statistic",
    "p_adjusted",
    "p_all_dlvs",
    "patients",
]


class Loci(Inference):
    subject = ("view",)

    views: Names = ()
    """The views whose features are tested. Default: all but histology."""
    also_against: Names | None = None
    """Views to test against one at a time as well. Default: the histology views."""
    permutations: Draws = 10_000
    """The number of permutations of the samples."""

    def check(self, run: FinishedRun) -> None:
        super().check(run)
        run.views(self.views)
        run.views(self.also_against or ())

    def tables(self, run: FinishedRun) -> Tables:
        scores, confounds = self.held_out(run), run.confounds(self.confounds)
        patients = patients_of(scores)
        confounds = None if confounds is None else confounds.reindex(patients)
        alone = run.job.histology if self.also_against is None else self.also_against
        test = partial(find_loci, permutations=self.permutations, seed=run.seed)
        chosen, pages = self.chosen_dlvs(run), {}
        for view in self.views or run.omics_views:
            features = run.features(view, patients)
            families = {LINKED: {dlv: linked_views(run, view, on) for dlv, on in chosen.items()}}
            for other in (other for other in alone if other != view):
                families[other] = {dlv: [other] for dlv, on in chosen.items() if reaches(on, other)}
            for family, against in families.items():
                if against := {dlv: views for dlv, views in against.items() if views}:
                    pages[view, family] = test(features, scores, against, confounds)
        if not pages:
            return {"loci": pd.DataFrame(columns=_COLUMNS)}
        table = pd.concat(pages, names=["view", "against", None]).reset_index(["view", "against"])
        columns = sorted(table.columns, key=lambda column: column.startswith("r_"))
        return {"loci": table[columns].reset_index(drop=True)}

    @staticmethod
    def section(tables: Tables) -> Section:
        loci = tables["loci"].assign(found=lambda table: table["p_adjusted"] < _LEVEL)
        dlvs = shown_dlvs(loci["dlv"])
        counts, lists, found = [], [], []
        figures: list[Part] = []
        for (view, against), page in loci.groupby(["view", "against"], sort=False):
            title = view if against == LINKED else f"{view} against {against}"
            by_dlv = page.groupby("dlv")["found"].sum()
            counts.append(
                [
                    title,
                    *(
                        f"{n:,}"
                        for n in (page["feature"].nunique(), *by_dlv.reindex(dlvs, fill_value=0))
                    ),
                ]
            )
            n_found = page.loc[page["p_all_dlvs"] < _LEVEL, "feature"].nunique()
            found.append(f"{counted(n_found, 'feature')} of {title}")
            shown = page[page["dlv"].isin(dlvs)]
            top = shown.groupby("dlv", sort=False).head(max(3, 15 // len(dlvs)))
            labels = top["feature"] + " · " + top["dlv"].str.removeprefix("dlv")
            plot = charts.bars(labels, top["statistic"], "Statistic", top["found"])
            figures.append(Figure(f"{title}: the strongest features · DLV", plot))
            best = shown.groupby("dlv", sort=False).head(30 // len(dlvs))
            columns = {
                "DLV": best["dlv"].map(dlv_title),
                "Feature": best["feature"],
                "Statistic": numbers(best["statistic"]),
                "Adjusted p": p_values(best["p_adjusted"]),
                "p over all DLVs": p_values(best["p_all_dlvs"]),
            }
            lists.append(Table(columns, f"{title}: leading loci with their p-values", folded=True))
        headings = ["View", "Tested", *map(dlv_title, dlvs)]
        overview = dict(zip(headings, zip(*counts, strict=True), strict=True))
        return Section(
            "Loci",
            f"Significant for some DLV, with a chance of {_LEVEL} of any false finding in a view: "
            f"{listing(found)}.",
            "The statistic is the harmonic mean of a feature's correlations with a DLV in the "
            "linked views where that DLV holds up, so it is large only if all of them are. "
            "p-values come from permuting samples, and control the chance of any false finding "
            "among a view's features. Grey bars are not significant.",
            [Table(overview, f"Significant features (adjusted p < {_LEVEL})"), *figures, *lists],
        )


@dataclass(frozen=True)
class _Target:
    """One view's DLVs, over those of the tested samples that have that view."""

    rows: np.ndarray
    adjustment: Adjustment
    dlvs: np.ndarray
    """[samples, dlvs]: unit residuals in `rows`, zero elsewhere."""

    def permuted(self, orders: np.ndarray) -> np.ndarray:
        """Shuffle the DLVs, as [rows, orders * dlvs], and give their residuals unit length.

        The features are clear of the confounds, so only that length needs the adjustment.
        """
        shuffled = self.dlvs.astype(np.float32)[orders.T[self.rows]].reshape(len(self.rows), -1)
        explained = self.adjustment.basis.T.astype(np.float32) @ shuffled
        left = np.square(shuffled).sum(0) - np.square(explained).sum(0)
        return shuffled / np.sqrt(np.where(left > _ROUNDING, left, np.inf))


def find_loci(
    features: pd.DataFrame,
    scores: Scores,
    against: Sequence[str] | Mapping[str, Sequence[str]],
    confounds: pd.DataFrame | None = None,
    permutations: int = 10_000,
    seed: int = 0,
) -> pd.DataFrame:
    """Test each feature against each DLV of the views in `against`, which may differ by DLV.

    Pass a view's `neighbours` for the paper's overall test, or one view for its histology test.
    `statistic` is the harmonic mean of the absolute correlations `r_<view>`, signed by their
    arithmetic mean. `p_adjusted` controls the family-wise error over the features for one DLV,
    and `p_all_dlvs` over the features and all DLVs together.
    """
    require_draws(permutations, "permutations")
    if not against or features.columns.empty:
        raise UserError("The loci test needs at least one feature and one view to test it against.")
    if not isinstance(against, Mapping):
        against = dict.fromkeys(view_scores(scores, against[0]).columns, against)
    dlvs_of: dict[tuple[str, ...], list[str]] = {}
    for dlv, views in against.items():
        dlvs_of.setdefault(tuple(views), []).append(dlv)
    pages: Tables = {}
    nulls = []
    for views, dlvs in dlvs_of.items():
        tables = {view: view_scores(scores, view)[dlvs] for view in views}
        own, null = _test(features, tables, confounds, permutations, seed)
        pages |= own
        nulls.append(null)
    table = pd.concat([pages[dlv] for dlv in against], ignore_index=True)
    overall = _exceedance(np.hstack(nulls).max(axis=1), table["statistic"].abs().to_numpy())
    table.insert(table.columns.get_loc("patients"), "p_all_dlvs", overall)
    return table


def _test(
    features: pd.DataFrame,
    tables: Tables,
    confounds: pd.DataFrame | None,
    permutations: int,
    seed: int,
) -> tuple[Tables, np.ndarray]:
    """Test the DLVs of some views. Gives a page for each, and the null [permutations, dlvs]."""
    members = [shared_patients({"the features": features, v: t}) for v, t in tables.items()]
    patients = members[0].append(members[1:]).unique().sort_values()
    present = np.column_stack([patients.isin(member) for member in members])
    design = confound_matrix(confounds, patients)
    targets = [
        _target(table.reindex(patients).to_numpy(float), np.flatnonzero(has), design)
        for table, has in zip(tables.values(), present.T, strict=True)
    ]

    blocks, correlations = _unit_features(features, patients, targets)
    with np.errstate(divide="ignore"):
        strength = len(targets) / (1 / np.abs(correlations)).sum(axis=0)
    null = _null_maxima(blocks, targets, _exchangeable(design, present), permutations, seed)

    pages = {}
    for n, dlv in enumerate(next(iter(tables.values())).columns):
        page = {
            "feature": features.columns,
            "dlv": dlv,
            "statistic": np.copysign(strength[:, n], correlations[..., n].sum(axis=0)),
            **{f"r_{view}": correlations[k, :, n] for k, view in enumerate(tables)},
            "p_adjusted": _exceedance(null[:, n], strength[:, n]),
            "patients": len(patients),
        }
        pages[dlv] = pd.DataFrame(page).iloc[np.argsort(-strength[:, n], kind="stable")]
    return pages, null


def _target(dlvs: np.ndarray, rows: np.ndarray, design: np.ndarray) -> _Target:
    adjustment = Adjustment(design[rows])
    padded = np.zeros_like(dlvs)
    padded[rows] = adjustment.unit_residuals(dlvs[rows])
    return _Target(rows, adjustment, padded)


def _unit_features(
    features: pd.DataFrame, patients: pd.Index, targets: list[_Target]
) -> tuple[list[list[np.ndarray]], np.ndarray]:
    """Blocks of [loci, rows] for each target, and correlations as [targets, loci, dlvs]."""
    table, order = features.to_numpy(), features.index.get_indexer(patients)
    blocks, correlations = [], []
    for start in range(0, table.shape[1], LOCI_AT_ONCE):
        values = filled_with_means(table[order, start : start + LOCI_AT_ONCE].astype(float))
        # Targets with the same samples share one copy.
        distinct = {target.rows.tobytes(): target for target in targets}
        exact = {key: t.adjustment.unit_residuals(values[t.rows]).T for key, t in distinct.items()}
        single = {key: np.ascontiguousarray(unit, np.float32) for key, unit in exact.items()}
        blocks.append([single[t.rows.tobytes()] for t in targets])
        correlations.append(np.stack([exact[t.rows.tobytes()] @ t.dlvs[t.rows] for t in targets]))
    return blocks, np.concatenate(correlations, axis=1)


def _exchangeable(design: np.ndarray, present: np.ndarray) -> list[np.ndarray]:
    """Groups within which samples are shuffled: same views and, for categories, same level."""
    # An indicator has two values, or three where unseen levels were given its mean.
    categorical = [len(np.unique(column)) <= 3 for column in design.T]
    groups = row_groups(np.hstack([present, design[:, categorical]]))
    return groups if len(groups) <= len(design) / 2 else row_groups(present)


def _null_maxima(
    blocks: list[list[np.ndarray]],
    targets: list[_Target],
    groups: list[np.ndarray],
    permutations: int,
    seed: int,
) -> np.ndarray:
    """[permutations, dlvs]: the largest statistic over all loci."""
    rng = np.random.default_rng(seed)
    patients, dlvs = targets[0].dlvs.shape
    labels = np.empty(patients)
    for label, group in enumerate(groups):
        labels[group] = label
    positions = np.argsort(np.concatenate(groups))
    maxima = []
    for size in block_sizes(permutations, dlvs, COLUMNS_AT_ONCE):
        orders = np.argsort(labels + rng.random((size, patients)), axis=1)[:, positions]
        shuffled = [target.permuted(orders) for target in targets]
        maxima.append(_largest_statistic(blocks, shuffled).reshape(size, dlvs))
    return np.concatenate(maxima)


def _largest_statistic(blocks: list[list[np.ndarray]], shuffled: list[np.ndarray]) -> np.ndarray:
    columns = shuffled[0].shape[1]
    buffers = np.empty((2, LOCI_AT_ONCE, columns), np.float32)
    largest = np.zeros(columns, np.float32)
    with np.errstate(divide="ignore", over="ignore"):
        for block in blocks:
            total, term = buffers[:, : len(block[0])]
            np.abs(np.matmul(block[0], shuffled[0], out=total), out=total)
            if len(block) == 1:
                np.maximum(largest, total.max(axis=0), out=largest)
                continue
            np.divide(1, total, out=total)
            for loci, dlvs in zip(block[1:], shuffled[1:], strict=True):
                np.abs(np.matmul(loci, dlvs, out=term), out=term)
                total += np.divide(1, term, out=term)
            np.maximum(largest, len(block) / total.min(axis=0), out=largest)
    return largest


def _exceedance(null: np.ndarray, observed: np.ndarray) -> np.ndarray:
    at_least = len(null) - np.searchsorted(np.sort(null), observed - TIE)
    return (at_least + 1) / (len(null) + 1)
