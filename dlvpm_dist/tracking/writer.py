"""The process that talks to MLflow. It reads one JSON message a line, until its input closes.

Being separate, its slow import and any dead server cost the training nothing.
"""

import io
import json
import logging
import os
import signal
import sys
import tempfile
import threading
import time
from collections import deque
from contextlib import redirect_stderr
from pathlib import Path
from typing import Any

import mlflow
from mlflow.entities import Metric, Param, RunTag

from dlvpm_dist import storage
from dlvpm_dist.tracking.names import without_credentials
from dlvpm_dist.tracking.tracker import MAIN
from dlvpm_dist.version import __version__

# Without it, MLflow's pages are those for language models.
_KIND = {"mlflow.experimentKind": "custom_model_development"}
_SECONDS_BETWEEN_WRITES = 0.25
_SECONDS_BEFORE_RETRY = 30
_MOST_IN_BATCH = 1000

Message = dict[str, Any]


class Writer:
    """Each public method is the action of that name in `Tracker`."""

    def __init__(self, artifacts: str) -> None:
        self.client = mlflow.MlflowClient()
        name = os.environ["MLFLOW_EXPERIMENT_NAME"]
        found = self.client.get_experiment_by_name(name)
        self.experiment = (
            found.experiment_id
            if found
            else self.client.create_experiment(name, artifacts or None, _KIND)
        )
        self.ids: dict[str, str] = {}
        self.open: set[str] = set()

    def write(self, waiting: deque[Message]) -> None:
        """A message leaves the queue only once it is written, so that a retry can go on."""
        while waiting:
            count = 1
            if waiting[0]["action"] == "metrics":
                count = self._metrics(waiting)
            else:
                details = dict(waiting[0])
                getattr(self, details.pop("action"))(**details)
            for _ in range(count):
                waiting.popleft()

    def start(self, run: str, title: str) -> None:
        tags = {"mlflow.parentRunId": self.ids[MAIN]} if run != MAIN else {}
        self.ids[run] = self.client.create_run(
            self.experiment, tags=tags, run_name=title[:250]
        ).info.run_id
        self.open.add(run)

    def describe(self, run: str, parameters: dict[str, Any], tags: dict[str, Any]) -> None:
        self.client.log_batch(
            self.ids[run],
            params=[Param(key, str(value)[:6000]) for key, value in parameters.items()],
            tags=[RunTag(key, str(value)[:5000]) for key, value in tags.items()],
        )

    def text(self, run: str, name: str, text: str) -> None:
        self.client.log_text(self.ids[run], text, name)

    def model(self, run: str, folder: str, files: list[str]) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            copy, saved = Path(scratch, "dlvpm"), Path(scratch, "model")
            for name in files:
                storage.write_bytes(
                    str(copy / name), storage.read_bytes(storage.join(folder, name))
                )
            mlflow.pyfunc.save_model(
                str(saved),
                loader_module="dlvpm_dist.pyfunc",
                data_path=str(copy),
                pip_requirements=[f"dlvpm-dist=={__version__}"],
            )
            self.client.log_artifacts(self.ids[run], str(saved), "model")

    def end(self, run: str, status: str) -> None:
        self.client.set_terminated(self.ids[run], status)
        self.open.discard(run)

    def _metrics(self, waiting: deque[Message]) -> int:
        """Write the leading metric messages as one batch for each run, and count them."""
        by_run: dict[str, list[Metric]] = {}
        count = 0
        while count < min(len(waiting), _MOST_IN_BATCH) and waiting[count]["action"] == "metrics":
            message, count = waiting[count], count + 1
            by_run.setdefault(message["run"], []).extend(
                Metric(key, value, message["time"], message["step"])
                for key, value in message["values"].items()
            )
        for run, metrics in by_run.items():
            self.client.log_batch(self.ids[run], metrics=metrics)
        return count


def _receive(waiting: deque[Message], closed: threading.Event) -> None:
    for line in sys.stdin:
        if not line.endswith("\n"):
            break
        message = json.loads(line)
        if message["action"] == "metrics":
            message["time"] = int(time.time() * 1000)
        waiting.append(message)
    closed.set()


def main(artifacts: str, verbose: str) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):  # It ends when its input does.
        signal.signal(number, signal.SIG_IGN)
    waiting: deque[Message] = deque()
    closed = threading.Event()
    threading.Thread(target=_receive, args=(waiting, closed), daemon=True).start()
    writer, warned = None, False
    while True:
        last_turn = closed.is_set()
        try:
            with redirect_stderr(messages := io.StringIO()):
                writer = writer or Writer(artifacts)
                writer.write(waiting)
                if last_turn:
                    for run in list(writer.open):
                        writer.end(run, "KILLED")
            pause = _SECONDS_BETWEEN_WRITES
        except Exception as error:  # Whatever MLflow's trouble, the training goes on.
            messages.write(f"{error!r}\n")
            if not warned:
                logging.getLogger("dlvpm_dist").warning(
                    "MLflow logging failed (%s); --verbose shows why. The run goes on, and keeps "
                    "its metrics in history.json and metrics.json.",
                    type(error).__name__,
                )
            warned, pause, last_turn = True, _SECONDS_BEFORE_RETRY, closed.is_set()
        if verbose:
            sys.stderr.write(without_credentials(messages.getvalue()))
        if last_turn:
            return
        closed.wait(pause)


if __name__ == "__main__":
    main(*sys.argv[1:])
