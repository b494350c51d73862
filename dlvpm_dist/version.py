"""The release. It is part of every key, so raise it whenever a result may change."""

__version__ = "0.3.0"
