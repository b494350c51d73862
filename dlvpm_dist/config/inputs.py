"""Job keys that say where a table lies and how to read it."""

from dlvpm_dist.config.section import Location, Section


class MatrixInput(Section):
    """A file or folder that holds one view's numbers."""

    path: Location
    """The file or folder: a path relative to the job file, or a URI."""


class TableInput(Section):
    """A table with one row for each patient, such as clinical data."""

    path: Location
    """The file: a path relative to the job file, or a URI."""
