"""Users' files, read as they were downloaded and aligned by patient."""

from dlvpm_dist.readers.cohort import read_cohort
from dlvpm_dist.readers.tables import read_cells, read_ids, read_table

__all__ = ["read_cells", "read_cohort", "read_ids", "read_table"]
