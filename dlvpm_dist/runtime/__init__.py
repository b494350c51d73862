"""Every import of Ray: starting or joining a cluster, Ray Data, Ray Train and Ray Tune."""

from dlvpm_dist.runtime.environment import configure_before_import

configure_before_import()
