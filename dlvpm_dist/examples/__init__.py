"""Cohorts to try the product on: a real sample, and simulations with known answers."""
