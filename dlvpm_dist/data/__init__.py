"""Cohorts: patients, splits, preprocessing and shards."""
