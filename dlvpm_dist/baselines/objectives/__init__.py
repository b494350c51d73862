"""Deep comparators. A new one is a file here, and a line in `config.comparators`."""
