"""The run folder: what it owns, its keys and checksums, its lock and its migration."""
