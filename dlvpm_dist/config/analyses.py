"""Job keys for the analyses of a trained model, and for its comparators."""

from dlvpm_dist.config.section import Section


class Analyses(Section):
    """What to work out from the trained model."""


class Compare(Section):
    """Other methods, on the same split, preprocessing and metric."""
