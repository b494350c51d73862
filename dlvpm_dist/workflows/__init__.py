"""One file for each stage of a job, and what the stages share."""
