"""Sends what happens to the MLflow writer, and never waits for it until the end."""

import json
import logging
import os
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, NamedTuple, Self

from dlvpm_dist import storage
from dlvpm_dist.errors import is_verbose
from dlvpm_dist.tracking.backlog import has_backlog
from dlvpm_dist.tracking.names import without_credentials
from dlvpm_dist.tracking.store import embedded_store

OFFLINE = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""}
_IMPATIENT = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0", "MLFLOW_HTTP_REQUEST_TIMEOUT": "10"}
_LONGEST_WAIT_SECONDS = 300
MAIN = ""
"""The name of a command's own run. Any other is a child of it, such as a trial."""

log = logging.getLogger(__name__)


class RunDescription(NamedTuple):
    """What is known of a run before it starts."""

    job: str
    parameters: Mapping[str, Any]
    tags: Mapping[str, Any]
    views: Mapping[str, tuple[str, str]]
    """Each one's fingerprint and location."""
    tuned: Sequence[str]


class Tracker:
    """One command's MLflow run. It opens at the first message, so a rerun with nothing to do
    leaves none. Without a store, nothing is sent."""

    def __init__(self, folder: str | None, description: RunDescription) -> None:
        self.server, self.description = os.environ.get("MLFLOW_TRACKING_URI", ""), description
        self.folder = folder if folder and (self.server or not storage.is_uri(folder)) else None
        self.page = ""
        """Where a server shows the scores, once the writer has ended."""
        self._messages: SimpleQueue[str | None] = SimpleQueue()
        self._writer: subprocess.Popen[str] | None = None
        self._is_open = False

    @property
    def wrote_to_folder(self) -> bool:
        return self._writer is not None and not self.server

    def open(self) -> None:
        """Start the run, and with it the writer, whose import takes seconds."""
        if self._is_open or not self.folder:
            return
        self._is_open = True
        self._writer = self._writer or self._start_writer(self.folder)
        self.start(MAIN, storage.base_name(self.folder))
        self.describe(self.description.parameters, self.description.tags)
        self._send("table", MAIN, settings=self.description.tuned)
        self.text("job.yaml", self.description.job)

    def start(self, run: str, title: str) -> None:
        self._send("start", run, title=title, time=_now())
        self._send("datasets", run, views=self.description.views)

    def describe(
        self, parameters: Mapping[str, Any], tags: Mapping[str, Any], run: str = MAIN
    ) -> None:
        self._send("describe", run, parameters=parameters, tags=tags)

    def metrics(self, values: Mapping[str, float], step: int = 0, run: str = MAIN) -> None:
        self._send("metrics", run, values=values, step=step, time=_now())

    def text(self, name: str, text: str) -> None:
        self._send("text", MAIN, name=name, text=text)

    def model(self, files: Mapping[str, str], outputs: Sequence[str]) -> None:
        """Log the model that is in these files of the folder, given with their checksums."""
        self._send("model", MAIN, files=files, outputs=outputs)

    def end(self, run: str, status: str = "FINISHED") -> None:
        self._send("end", run, status=status, time=_now())

    def __enter__(self) -> Self:
        """Send what an outage kept back. The caller must hold the folder's lock."""
        if self.folder and has_backlog(self.folder):
            self._writer = self._start_writer(self.folder)
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        """Wait for the writer. It marks the runs that have not ended as killed."""
        if self._writer is None:
            return
        if self._is_open and not (kind and issubclass(kind, KeyboardInterrupt)):
            self.end(MAIN, "FAILED" if kind else "FINISHED")
        self._messages.put(None)
        assert self._writer.stdout
        try:
            self._writer.wait(_LONGEST_WAIT_SECONDS)
            self.page = self._writer.stdout.read()
        except subprocess.TimeoutExpired:
            log.warning("MLflow did not finish logging in time.")
        finally:
            self._writer.kill()
            self._writer.wait()
            self._writer.stdout.close()

    def _start_writer(self, folder: str) -> subprocess.Popen[str]:
        environment = {**OFFLINE, **_IMPATIENT, "MLFLOW_EXPERIMENT_NAME": "dlvpm", **os.environ}
        environment["MLFLOW_TRACKING_URI"] = self.server or embedded_store(folder)
        arguments = folder, without_credentials(self.server), "v" * is_verbose()
        writer = subprocess.Popen(
            [sys.executable, "-P", "-m", "dlvpm_dist.tracking.writer", *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=environment | {"OMP_NUM_THREADS": "1"},
        )
        threading.Thread(target=self._forward, args=(writer,), daemon=True).start()
        return writer

    def _send(self, action: str, run: str, **details: Any) -> None:
        self.open()
        if self._writer:
            self._messages.put(json.dumps({"action": action, "run": run, **details}))

    def _forward(self, writer: subprocess.Popen[str]) -> None:
        assert writer.stdin
        with suppress(OSError), writer.stdin as pipe:
            while (message := self._messages.get()) is not None:
                print(message, file=pipe, flush=True)


def _now() -> int:
    return time.time_ns() // 10**6
