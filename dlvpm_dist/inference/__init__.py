"""The saved model, and scoring new cohorts and single tiles with it."""
