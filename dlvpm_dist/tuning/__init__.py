"""Sweeps: which trials there are, how one runs, and when one is stopped. Free of Ray."""
