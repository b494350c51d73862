# For `ray job submit --runtime-env`. The package itself comes with the image.
env_vars:
  RAY_USAGE_STATS_ENABLED: "0"
  MLFLOW_DISABLE_TELEMETRY: "true"
  PYTHONUNBUFFERED: "1"
  # Waiting for the autoscaler to bring up GPU nodes is not a failure.
  RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S: "900"
excludes: [.git, .venv, runs]
