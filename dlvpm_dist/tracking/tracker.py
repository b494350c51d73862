"""Sends what happens to the MLflow writer, and never waits for it until the end."""

import json
import os
import subprocess
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

from dlvpm_dist import storage

OFFLINE = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""}
_IMPATIENT = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0", "MLFLOW_HTTP_REQUEST_TIMEOUT": "10"}
_LONGEST_WAIT_SECONDS = 300


def embedded_store(folder: str) -> str:
    """The URI of the SQLite store in a run's folder."""
    return f"sqlite:///{os.path.abspath(folder)}/mlflow.db"


class Tracker:
    """Runs are known by a name of the caller's choosing. Without a store, nothing is sent."""

    def __init__(self, folder: str | None, experiment: str = "dlvpm") -> None:
        self.server = os.environ.get("MLFLOW_TRACKING_URI")
        self.enabled = folder is not None and bool(self.server or not storage.is_uri(folder))
        self._messages: SimpleQueue[str | None] = SimpleQueue()
        self._writer: subprocess.Popen[str] | None = None
        if not self.enabled or folder is None:
            return
        artifacts = "" if self.server else os.path.abspath(os.path.join(folder, "mlflow"))
        environment = {**OFFLINE, **_IMPATIENT, "MLFLOW_EXPERIMENT_NAME": experiment, **os.environ}
        environment["MLFLOW_TRACKING_URI"] = self.server or embedded_store(folder)
        self._writer = subprocess.Popen(
            [sys.executable, "-P", "-m", "dlvpm_dist.tracking.writer", artifacts],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            text=True,
            env=environment,
        )
        threading.Thread(target=self._forward, daemon=True).start()

    def start(self, run: str, parent: str | None = None, title: str | None = None) -> None:
        self._send("start", run, parent=parent, title=title or run)

    def describe(self, run: str, parameters: Mapping[str, Any], tags: Mapping[str, Any]) -> None:
        self._send("describe", run, parameters=parameters, tags=tags)

    def metrics(self, run: str, values: Mapping[str, float], step: int = 0) -> None:
        self._send("metrics", run, values=values, step=step)

    def text(self, run: str, name: str, text: str) -> None:
        self._send("text", run, name=name, text=text)

    def model(self, run: str, folder: str) -> None:
        self._send("model", run, folder=folder)

    def end(self, run: str, status: str = "FINISHED") -> None:
        self._send("end", run, status=status)

    def close(self) -> None:
        """Runs that have not ended are marked as killed."""
        if self._writer is None:
            return
        self._messages.put(None)
        try:
            self._writer.wait(_LONGEST_WAIT_SECONDS)
        except subprocess.TimeoutExpired:
            print("MLflow did not finish logging in time.", file=sys.stderr)
        finally:
            self._writer.kill()
            self._writer.wait()

    def _send(self, action: str, run: str, **details: Any) -> None:
        if self.enabled:
            self._messages.put(json.dumps({"action": action, "run": run, **details}))

    def _forward(self) -> None:
        assert self._writer and self._writer.stdin
        with suppress(OSError), self._writer.stdin as pipe:
            while (message := self._messages.get()) is not None:
                print(message, file=pipe, flush=True)
