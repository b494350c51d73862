"""The analyses, in the report's order. One import here makes a key, a command and a function."""

# ruff: noqa: F401, I001
from dlvpm_dist.analysis.base import Analysis
from dlvpm_dist.analysis.loci import Loci
from dlvpm_dist.analysis.gsea import Gsea
from dlvpm_dist.analysis.mediation import Mediation
from dlvpm_dist.analysis.survival import Survival
from dlvpm_dist.analysis.association import Association
from dlvpm_dist.analysis.probe import Probe
from dlvpm_dist.analysis.attribution import Attributions
from dlvpm_dist.analysis.spatial import Spatial

ANALYSES: dict[str, type[Analysis]] = {
    name.lower(): kind
    for name, kind in list(globals().items())
    if isinstance(kind, type) and kind is not Analysis
}
