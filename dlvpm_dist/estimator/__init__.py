"""The scikit-learn-style interface."""

from dlvpm_dist.estimator.dlvpm import DLVPM, load

__all__ = ["DLVPM", "load"]
