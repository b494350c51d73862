"""The job file's schema. Imports nothing heavy, so that mistakes are reported at once."""
