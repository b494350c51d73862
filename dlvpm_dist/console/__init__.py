"""All that is printed. Messages go through the `dlvpm_dist` logger."""
