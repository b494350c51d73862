"""DLVs against any outside table: clinical variables, dependency scores, cell types."""

from collections.abc import Iterator
from typing import Annotated, Literal

import numpy as np
import pandas as pd
import scipy

from dlvpm_dist import storage
from dlvpm_dist.analysis.base import Inference, Tables, stacked
from dlvpm_dist.analysis.design import Adjustment, column_space, confound_matrix, indicators
from dlvpm_dist.analysis.finished_run import FinishedRun
from dlvpm_dist.analysis.resampling import correlation_p, false_discovery_rates, row_groups
from dlvpm_dist.analysis.scores import (
    FEWEST_PATIENTS,
    Scores,
    per_patient,
    shared_patients,
    view_scores,
)
from dlvpm_dist.config.inputs import TableInput
from dlvpm_dist.config.section import Listed, Location, Names
from dlvpm_dist.data.clinical import as_numbers
from dlvpm_dist.errors import UserError, suggestion
from dlvpm_dist.readers import read_table
from dlvpm_dist.report import charts
from dlvpm_dist.report.parts import Figure, Part, Section, Table, shown_dlvs
from dlvpm_dist.report.wording import counted, dlv_title, listing, numbers, p_values

COLUMNS = ["view", "dlv", "variable", "kind", "patients", "r", "p", "fdr", "note"]
NO_VARIATION = "It does not vary among these samples once the confounds are removed."
_FDR = 0.05
_VARIABLES_IN_FIGURE = 12


class Association(Inference):
    on_applied = True
    subject = ("table", "view", "variable")

    table: Annotated[tuple[Location, ...], Listed] = ()
    """One or more files with a row for each sample. Default: the clinical table."""
    id_column: str | None = None
    """The tables' column of IDs. By default it is found by its name or by its IDs."""
    sheet: str | None = None
    """The sheet of an Excel workbook."""
    columns: Names = ()
    """The columns to test. Default: all."""
    views: Names = ()
    """The views whose DLVs are tested. Default: all."""
    method: Literal["pearson", "spearman"] = "pearson"
    """The correlation for numeric columns."""

    def clinical_columns(self) -> list[str]:
        return [] if self.table else list(self.columns)

    def check(self, run: FinishedRun) -> None:
        super().check(run)
        self._outside_tables(run)

    def tables(self, run: FinishedRun) -> Tables:
        scores, confounds = self.held_out(run), run.confounds(self.confounds)
        if not (dlvs := list(self.chosen_dlvs(run))):
            return {"association": pd.DataFrame(columns=["table", *COLUMNS])}
        scores = {view: view_scores(scores, view)[dlvs] for view in self.views or scores}
        pages = {
            name: associate(scores, table, confounds, self.method, run.patient_of)
            for name, table in self._outside_tables(run).items()
        }
        return {"association": stacked(pages, "table")}

    @staticmethod
    def section(tables: Tables) -> Section:
        parts: list[Part] = []
        findings = []
        for name, table in tables["association"].groupby("table", sort=False):
            tested = table.dropna(subset="p")
            found = tested.loc[tested["fdr"] < _FDR, "variable"].unique()
            findings.append(
                f"In {name}, {len(found):,} of {counted(tested['variable'].nunique(), 'variable')} "
                f"tested go with some DLV{f': {listing(found)}' if len(found) else ''}."
            )
            variables = pd.Index(tested["variable"]).unique()[:_VARIABLES_IN_FIGURE]
            shown = tested[tested["variable"].isin(variables)].assign(starred=tested["fdr"] < _FDR)
            for view, page in shown.groupby("view"):
                plot = charts.dlv_heat_map(page, variables, shown_dlvs(tested["dlv"]), "r")
                parts.append(Figure(f"{view} and {name}", plot))
            best = tested.head(30)
            columns = {
                "Variable": best["variable"],
                "Kind": best["kind"],
                "View": best["view"],
                "DLV": best["dlv"].map(dlv_title),
                "Samples": best["patients"],
                "r": numbers(best["r"]),
                "FDR": p_values(best["fdr"]),
            }
            parts.append(Table(columns, f"The strongest associations in {name}", folded=True))
        return Section(
            "Associations",
            " ".join(findings),
            "Each cell is a partial correlation. For a variable with categories it has no sign, "
            "and grows by chance with their number. A star marks a false discovery rate under "
            f"{_FDR}, over all of a table's tests.",
            parts,
        )

    def _outside_tables(self, run: FinishedRun) -> Tables:
        patients = run.score_table["sample"].unique() if run.applied else run.cohort.patients
        names = [storage.base_name(path) for path in self.table]
        options = self.model_dump(include={"id_column", "sheet"})
        tables = {
            name if names.count(name) == 1 else f"{name} ({number + 1})": read_table(
                TableInput(path=path, **options), patients
            )
            for number, (name, path) in enumerate(zip(names, self.table, strict=True))
        }
        if not tables:
            if run.clinical is None:
                raise UserError("There is no clinical table, so give a file as `table`.")
            tables["the clinical table"] = run.clinical
        if not self.columns:
            return tables
        known = [column for table in tables.values() for column in table]
        for column in set(self.columns).difference(known):
            raise UserError(f"No table has a column '{column}'. {suggestion(column, known)}")
        chosen = {name: table.filter(set(self.columns)) for name, table in tables.items()}
        return {name: table.sort_index(axis=1) for name, table in chosen.items() if table.shape[1]}


def associate(
    scores: Scores,
    table: pd.DataFrame,
    confounds: pd.DataFrame | None = None,
    method: Literal["pearson", "spearman"] = "pearson",
    patient_of: pd.Series | None = None,
) -> pd.DataFrame:
    """Test each view's DLVs against each column of `table`, in the samples that have a value.

    For numbers, `r` is the partial correlation. For categories it is the partial multiple
    correlation, which has no sign, with the F-test's p. `fdr` is over the whole result.
    A variable that cannot be tested has no p, and its `note` says why. With `patient_of`, one
    that never differs within a patient is tested on each patient's mean.
    """
    if method not in ("pearson", "spearman"):
        raise UserError(f"Unknown method '{method}'. Choose pearson or spearman.")
    if table.columns.empty:
        raise UserError("The table has no variables to test.")
    pages, is_of_patients = [], np.zeros(table.shape[1], bool)
    if patient_of is not None and patient_of.reindex(table.index).dropna().duplicated().any():
        is_of_patients = (table.groupby(patient_of).nunique() <= 1).all().to_numpy()
    for view in scores:
        dlvs = view_scores(scores, view)
        patients = shared_patients({f"the {view} scores": dlvs, "the table": table})
        for columns, owners in ((~is_of_patients, None), (is_of_patients, patient_of)):
            own = per_patient(dlvs.loc[patients], owners)
            tester = _Tester(own, confound_matrix(confounds, own.index), method)
            pages += [
                page.assign(view=view) for page in tester.pages(table.loc[own.index, columns])
            ]
    result = pd.concat(pages, ignore_index=True)
    result["fdr"] = false_discovery_rates(result["p"].to_numpy())
    return result[COLUMNS].sort_values("p", kind="stable", ignore_index=True)


class _Tester:
    def __init__(self, dlvs: pd.DataFrame, design: np.ndarray, method: str) -> None:
        self.names, self.dlvs, self.design = dlvs.columns, dlvs.to_numpy(float), design
        self.ranked = method == "spearman"

    def pages(self, table: pd.DataFrame) -> Iterator[pd.DataFrame]:
        numeric = [table.select_dtypes(["number", "bool"]).astype(float)]
        for _, column in table.select_dtypes(exclude=["number", "bool"]).items():
            try:
                numbers = as_numbers(column)
                if numbers is None:
                    yield self._categories(column)
                else:
                    numeric.append(numbers.to_frame())
            except UserError as error:
                yield self._untested([column.name], "categories", column.count(), str(error))
        numbers = pd.concat(numeric, axis=1)
        values = numbers.to_numpy()
        known = np.isfinite(values)
        # Variables with the same gaps share one adjustment and one matrix product.
        for group in row_groups(known.T):
            rows, variables = known[:, group[0]], list(numbers.columns[group])
            try:
                yield self._numbers(variables, values[np.ix_(rows, group)], rows)
            except UserError as error:
                yield self._untested(variables, "numbers", rows.sum(), str(error))

    def _adjustment(self, rows: np.ndarray) -> Adjustment:
        if rows.sum() < FEWEST_PATIENTS:
            raise UserError(f"Fewer than {FEWEST_PATIENTS} samples have a value.")
        return Adjustment(self.design[rows])

    def _unit(self, values: np.ndarray, adjustment: Adjustment) -> np.ndarray:
        return adjustment.unit_residuals(
            scipy.stats.rankdata(values, axis=0) if self.ranked else values
        )

    def _numbers(self, variables: list, values: np.ndarray, rows: np.ndarray) -> pd.DataFrame:
        adjustment = self._adjustment(rows)
        unit = self._unit(values, adjustment)
        r = unit.T @ self._unit(self.dlvs[rows], adjustment)
        r[~unit.any(axis=0)] = np.nan
        p = correlation_p(r, adjustment.degrees_of_freedom - 1)
        return self._page(variables, "numbers", rows.sum(), r, p)

    def _categories(self, column: pd.Series) -> pd.DataFrame:
        rows = column.notna().to_numpy()
        adjustment = self._adjustment(rows)
        if column.nunique() > adjustment.degrees_of_freedom / 2:
            raise UserError(f"{column.nunique()} levels are too many for {rows.sum()} samples.")
        levels = column_space(adjustment.unit_residuals(indicators(column[rows]).to_numpy()))
        used = levels.shape[1]
        if not used:
            raise UserError(NO_VARIATION)
        explained = ((levels.T @ self._unit(self.dlvs[rows], adjustment)) ** 2).sum(axis=0)
        p = scipy.stats.beta.sf(explained, used / 2, (adjustment.degrees_of_freedom - used) / 2)
        return self._page([column.name], "categories", rows.sum(), np.sqrt(explained), p)

    def _untested(self, variables: list, kind: str, patients: int, why: str) -> pd.DataFrame:
        nothing = np.full((len(variables), len(self.names)), np.nan)
        return self._page(variables, kind, patients, nothing, nothing).assign(note=why)

    def _page(
        self, variables: list, kind: str, patients: int, r: np.ndarray, p: np.ndarray
    ) -> pd.DataFrame:
        page = {
            "dlv": np.tile(self.names, len(variables)),
            "variable": pd.Index(variables).repeat(len(self.names)),
            "kind": kind,
            "patients": patients,
            "r": r.ravel(),
            "p": p.ravel(),
            "note": np.where(np.isnan(p.ravel()), NO_VARIATION, ""),
        }
        return pd.DataFrame(page)
