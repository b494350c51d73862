"""Cohorts: samples, splits, preprocessing and shards."""
