"""The one training loop, and fitting a path model with it. Imports neither Ray nor MLflow."""
