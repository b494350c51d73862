"""The analyses, in the report's order. A line here makes a job key, a command and a function."""

import pkgutil
from typing import TYPE_CHECKING

from dlvpm_dist.errors import UserError, suggestion

if TYPE_CHECKING:
    from dlvpm_dist.analysis.base import Analysis

# As text, so that `dlvpm --help` waits for no import.
_PURPOSES = {
    "loci:Loci": "Find the features that go with the DLVs of the linked views.",
    "gsea:Gsea": "Find the gene sets that go with the DLVs of the linked views.",
    "mediation:Mediation": "Test whether one view's DLVs carry the link between two others.",
    "survival:Survival": "Relate the DLVs to survival: hazard ratios, C-index and Kaplan-Meier.",
    "association:Association": "Test the DLVs against clinical columns, or any other table.",
    "probe:Probe": "Predict samples' labels from each view with a single linear layer.",
    "predictability:Predictability": "Find how well the other views predict each feature.",
    "attribution:Attributions": "Share out each sample's DLVs among its features.",
    "spatial:Spatial": "Test one slide's tile DLVs against its Xenium transcripts.",
}
_CLASSES = {path.partition(":")[2].lower(): path for path in _PURPOSES}
ANALYSES = {name: _PURPOSES[path] for name, path in _CLASSES.items()}


def analysis_class(name: str) -> type[Analysis]:
    """Import an analysis, which is named as its class is, in lower case."""
    if name not in ANALYSES:
        raise UserError(f"There is no analysis '{name}'. {suggestion(name, ANALYSES)}")
    return pkgutil.resolve_name(f"{__package__}.{_CLASSES[name]}")
