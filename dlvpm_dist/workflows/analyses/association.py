"""Association: the DLVs against the clinical table, or against any other."""

import posixpath

import pandas as pd

from dlvpm_dist import storage
from dlvpm_dist.analysis.association import associate
from dlvpm_dist.analysis.scores import view_scores
from dlvpm_dist.config.analyses import Association
from dlvpm_dist.config.inputs import TableInput
from dlvpm_dist.errors import UserError, suggestion
from dlvpm_dist.readers import read_table
from dlvpm_dist.report import charts
from dlvpm_dist.report.parts import MOST_DLVS_SHOWN, Figure, Part, Section, Table
from dlvpm_dist.report.wording import counted, dlv_title, listing, numbers, p_values
from dlvpm_dist.workflows.analyses import Tables
from dlvpm_dist.workflows.finished_run import FinishedRun

_FDR = 0.05
_VARIABLES_IN_FIGURE = 12


def check(run: FinishedRun, settings: Association) -> None:
    _outside_tables(run, settings)


def analyze(run: FinishedRun, settings: Association) -> Tables:
    scores, confounds = run.held_out(settings), run.confounds(settings.confounds)
    scores = {view: view_scores(scores, view) for view in settings.views or scores}
    pages = {
        name: associate(scores, table, confounds, settings.method)
        for name, table in _outside_tables(run, settings).items()
    }
    table = pd.concat(pages, names=["table", None]).reset_index("table")
    return {"association": table.reset_index(drop=True)}


def show(tables: Tables) -> Section:
    parts: list[Part] = []
    findings = []
    for name, table in tables["association"].groupby("table", sort=False):
        tested = table.dropna(subset="p")
        found = tested.loc[tested["fdr"] < _FDR, "variable"].unique()
        findings.append(
            f"In {name}, {len(found):,} of {counted(tested['variable'].nunique(), 'variable')} "
            f"tested go with some DLV{f': {listing(found)}' if len(found) else ''}."
        )
        variables = tested["variable"].unique()[:_VARIABLES_IN_FIGURE]
        dlvs = sorted(tested["dlv"].unique(), key=lambda dlv: (len(dlv), dlv))[:MOST_DLVS_SHOWN]
        for view, page in tested[tested["variable"].isin(variables)].groupby("view"):
            r, fdr = (
                page.pivot(index="variable", columns="dlv", values=values)
                .reindex(index=variables, columns=dlvs)
                .rename(columns=dlv_title)
                for values in ("r", "fdr")
            )
            parts.append(Figure(f"{view} and {name}", charts.heat_map(r, fdr < _FDR)))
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
        "Each cell is a partial correlation. For a variable with categories it has no sign, and "
        f"grows by chance with their number. A star marks a false discovery rate under {_FDR}, "
        "over all of a table's tests.",
        parts,
    )


def _outside_tables(run: FinishedRun, settings: Association) -> Tables:
    patients = run.score_table["sample"].unique() if run.applied else run.cohort.patients
    names = [posixpath.basename(storage.locate(path)[1]) for path in settings.table]
    options = settings.model_dump(include={"id_column", "sheet"})
    tables = {
        name if names.count(name) == 1 else f"{name} ({number + 1})": read_table(
            TableInput(path=path, **options), patients
        )
        for number, (name, path) in enumerate(zip(names, settings.table, strict=True))
    }
    if not tables:
        if run.clinical is None:
            raise UserError("There is no clinical table, so give a file as `table`.")
        tables["the clinical table"] = run.clinical
    if not settings.columns:
        return tables
    known = [column for table in tables.values() for column in table]
    for column in set(settings.columns).difference(known):
        raise UserError(f"No table has a column '{column}'. {suggestion(column, known)}")
    chosen = {name: table.filter(set(settings.columns)) for name, table in tables.items()}
    return {name: table.sort_index(axis=1) for name, table in chosen.items() if table.shape[1]}
