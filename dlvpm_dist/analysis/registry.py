"""The analyses, in the report's order. A line here makes a job key, a command and a function."""

import pkgutil
from typing import TYPE_CHECKING

from dlvpm_dist.errors import UserError, suggestion

if TYPE_CHECKING:
    from dlvpm_dist.analysis.base import Analysis

# With their purposes. Each is imported on first use, so that `dlvpm --help` waits for none.
ANALYSES = {
    "loci": "Find the features that go with the DLVs of the linked views.",
    "gsea": "Find the gene sets that are enriched among a view's loci.",
    "mediation": "Test whether one view's DLVs carry the link between two others.",
    "survival": "Fit Cox models on the DLVs: hazard ratios, the C-index and Kaplan-Meier curves.",
    "association": "Test the DLVs against the columns of the clinical table, or of any other.",
    "probe": "Predict samples' labels from each view with a single linear layer.",
    "attributions": "Share out each sample's DLVs among the features, by integrated gradients.",
    "spatial": "Test one slide's tile DLVs against its Xenium transcripts.",
}


def analysis_class(name: str) -> "type[Analysis]":
    """Import an analysis: `loci` is the class `Loci` in `analysis.loci`."""
    if name not in ANALYSES:
        raise UserError(f"There is no analysis '{name}'. {suggestion(name, ANALYSES)}")
    return pkgutil.resolve_name(f"{__package__}.{name}:{name.title()}")
