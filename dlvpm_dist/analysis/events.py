"""Times and events from clinical columns, under the name by which users import them."""

from dlvpm_dist.data.events import survival_outcome

__all__ = ["survival_outcome"]
