"""Logging to MLflow. Only `writer` imports it, in a process of its own."""
