"""One file for each stage of a job. `run.py` calls them in order."""
