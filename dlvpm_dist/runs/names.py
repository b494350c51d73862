"""The names that stages write, by which a clash with a user's file is found before any work."""

import re

_TABLE = r"\.(csv|parquet)"
_PREPROCESSING = r"preprocessing\.(json|safetensors)"
_EMBEDDER = r"embedders/[^/]+/(embedder\.json|(weights|x\d+)\.safetensors)"
_WRITTEN = {
    "job": r"job\.yaml",
    "split": r"split\.json",
    "twins": r"twins/[^/]+/x\d+/(twins\.json|weights\.safetensors)",
    "embed": rf"{_EMBEDDER}|embedders/[^/]+/choice\.json"
    r"|features/[^/]+/(account\.json|(means|x\d+/\d+)\.parquet)",
    "prepare": rf"cohort/(cohort\.json|{_PREPROCESSING}|(patients|sample|shards/\d+)\.parquet)",
    "tune": r"tuning/(trials(/trial_\d+)?\.json|ray/sweep-[0-9a-f]{12}/.+)",
    "train": rf"model/(model\.json|weights\.safetensors|{_PREPROCESSING}|{_EMBEDDER})"
    r"|model/outcomes\.(json|safetensors)"
    r"|scores\.parquet|(metrics|history)\.json|linear_start\.safetensors",
    "cross_validate": r"cross_validation/(summary\.json|scores\.parquet)",
    "heatmaps": r"heatmaps/(index\.json|.+/(tile_scores\.csv|tiles\.geojson"
    r"|dlv\d+_(map|tiles)\.png))",
    "compare": rf"comparison/(comparison{_TABLE}|\w+/(fit\.json|scores\.parquet))",
    "summary": rf"summary/(overall|edges|dlvs|correlations|leakage|batches|loadings"
    rf"|variance_explained|map){_TABLE}|factors\.parquet",
    "outcomes": rf"predictions\.parquet|outcomes/(accuracy|calibration){_TABLE}",
    "count": r"n_dlvs\.json",
    "analyze": rf"analyses/(?P<own>\w+)/(analysis\.json|((mean_)?(?P=own)|hazard_ratios|concordance"
    rf"|kaplan_meier){_TABLE})",
    "report": r"report\.html|report/figures",
    "apply": r"apply\.json|(scores|clinical)\.parquet",
}


def is_written_by(kind: str, name: str) -> bool:
    """Say whether this kind of stage may write a file of this name."""
    return bool(re.fullmatch(_WRITTEN[kind], name))


def needs_folder(kind: str, name: str) -> bool:
    """Say whether this kind of stage writes into a folder of this name."""
    return name in re.findall(r"(\w+)/", _WRITTEN[kind])[:1]
