"""The MLflow store in a run's folder."""

import os
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

# MLflow stores absolute locations, and has no call that changes them.
_OURS = """SELECT experiment_id FROM runs JOIN tags USING (run_uuid)
    WHERE key = 'version.dlvpm-dist'
    AND artifact_uri LIKE 'file:%/mlflow/' || run_uuid || '/artifacts'"""
_MOVES = (
    f"UPDATE experiments SET artifact_location = :root WHERE experiment_id IN ({_OURS})"
    " AND artifact_location != :root",
    "UPDATE runs SET artifact_uri = :root || '/' || run_uuid || '/artifacts'"
    f" WHERE experiment_id IN ({_OURS}) AND instr(artifact_uri, :root || '/') != 1",
)


def embedded_store(folder: str) -> str:
    return f"sqlite:///{os.path.abspath(folder)}/mlflow.db"


def artifact_folder(folder: str) -> str:
    return Path(folder, "mlflow").absolute().as_uri()


def follow_move(folder: str) -> None:
    """Point the store at its artifacts, in case its folder has been moved or copied."""
    if os.path.isfile(file := os.path.join(folder, "mlflow.db")):
        # A store that is read-only or half made is the writer's to report.
        with suppress(sqlite3.Error), closing(sqlite3.connect(file)) as store, store:
            for statement in _MOVES:
                store.execute(statement, {"root": artifact_folder(folder)})
