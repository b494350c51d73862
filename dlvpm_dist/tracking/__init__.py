"""Logging to MLflow. Only `actions` imports it, in the process of `writer`."""
