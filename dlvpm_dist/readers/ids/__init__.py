"""Sample IDs: where a file has them, and which of them name one patient."""
