"""Sends what happens to the MLflow writer, and never waits for it until the end."""

import json
import logging
import os
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, Self

from dlvpm_dist import storage
from dlvpm_dist.errors import is_verbose
from dlvpm_dist.tracking.store import artifact_folder, embedded_store

OFFLINE = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""}
_IMPATIENT = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0", "MLFLOW_HTTP_REQUEST_TIMEOUT": "10"}
_LONGEST_WAIT_SECONDS = 300
MAIN = ""
"""The name of a command's own run. Any other is a child of it, such as a trial."""

log = logging.getLogger(__name__)


class Tracker:
    """One command's MLflow run. It opens at the first message, so a rerun with nothing to do
    leaves none. Without a store, nothing is sent."""

    def __init__(
        self, folder: str | None, parameters: Mapping[str, Any], tags: Mapping[str, Any], job: str
    ) -> None:
        self.server, self.folder = os.environ.get("MLFLOW_TRACKING_URI"), folder
        self._opening = parameters, tags, job
        self._messages: SimpleQueue[str | None] = SimpleQueue()
        self._writer: subprocess.Popen[str] | None = None

    @property
    def wrote_to_folder(self) -> bool:
        return self._writer is not None and not self.server

    def open(self) -> None:
        """Start the writer, whose import takes seconds, if it is not running."""
        if self._writer or not self.folder or (storage.is_uri(self.folder) and not self.server):
            return
        environment = {**OFFLINE, **_IMPATIENT, "MLFLOW_EXPERIMENT_NAME": "dlvpm", **os.environ}
        environment["MLFLOW_TRACKING_URI"] = self.server or embedded_store(self.folder)
        artifacts = "" if self.server else artifact_folder(self.folder)
        self._writer = subprocess.Popen(
            [
                sys.executable,
                "-P",
                "-m",
                "dlvpm_dist.tracking.writer",
                artifacts,
                "v" * is_verbose(),
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            text=True,
            env=environment | {"OMP_NUM_THREADS": "1"},
        )
        threading.Thread(target=self._forward, daemon=True).start()
        parameters, tags, job = self._opening
        self.start(MAIN, storage.base_name(self.folder))
        self.describe(parameters, tags)
        self.text("job.yaml", job)

    def start(self, run: str, title: str) -> None:
        self._send("start", run, title=title)

    def describe(
        self, parameters: Mapping[str, Any], tags: Mapping[str, Any], run: str = MAIN
    ) -> None:
        self._send("describe", run, parameters=parameters, tags=tags)

    def metrics(self, values: Mapping[str, float], step: int = 0, run: str = MAIN) -> None:
        self._send("metrics", run, values=values, step=step)

    def text(self, name: str, text: str) -> None:
        self._send("text", MAIN, name=name, text=text)

    def model(self, folder: str, files: Sequence[str]) -> None:
        self._send("model", MAIN, folder=folder, files=files)

    def end(self, run: str, status: str = "FINISHED") -> None:
        self._send("end", run, status=status)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        """Wait for the writer. It marks the runs that have not ended as killed."""
        if self._writer is None:
            return
        if not (kind and issubclass(kind, KeyboardInterrupt)):
            self.end(MAIN, "FAILED" if kind else "FINISHED")
        self._messages.put(None)
        try:
            self._writer.wait(_LONGEST_WAIT_SECONDS)
        except subprocess.TimeoutExpired:
            log.warning("MLflow did not finish logging in time.")
        finally:
            self._writer.kill()
            self._writer.wait()

    def _send(self, action: str, run: str, **details: Any) -> None:
        self.open()
        if self._writer:
            self._messages.put(json.dumps({"action": action, "run": run, **details}))

    def _forward(self) -> None:
        assert self._writer and self._writer.stdin
        with suppress(OSError), self._writer.stdin as pipe:
            while (message := self._messages.get()) is not None:
                print(message, file=pipe, flush=True)
