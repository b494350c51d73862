"""The process that talks to MLflow. It reads one JSON message a line, until its input closes.

Being separate, its slow import and any dead server cost the training nothing.
"""

import io
import json
import logging
import signal
import sys
import threading
from contextlib import redirect_stderr, redirect_stdout, suppress
from itertools import islice, takewhile
from queue import SimpleQueue

from dlvpm_dist.tracking.actions import Actions, Experiment
from dlvpm_dist.tracking.backlog import Backlog, Message
from dlvpm_dist.tracking.names import scores_page, without_credentials
from dlvpm_dist.tracking.store import artifact_folder

_SECONDS_BETWEEN_WRITES = 0.25
_SECONDS_BEFORE_RETRY = 30
_MOST_IN_BATCH = 1000
_OF_FILES = ("text", "model")
_WARNINGS = {
    "server": "MLflow logging failed, as the tracking store does not answer (%s). The run goes on. "
    "What is not logged by its end is sent when the same command is run again.",
    "files": "MLflow's artifact store would not take a file (%s). Metrics are still logged, and "
    "the files are sent when the same command is run again.",
    "message": "MLflow refused one entry (%s). The others are logged.",
}


class Writer:
    """Sends this command's messages, after those that earlier commands could not."""

    def __init__(self, folder: str, server: str) -> None:
        self.folder, self.server = folder, server
        self.backlog, self.earlier = Backlog(store=server), Backlog.left_in(folder, server)
        self.experiment: Experiment | None = None
        self.warned: set[str] = set()

    def write(self, is_last: bool) -> bool:
        """Send what is waiting, and say whether the tracking store answered."""
        runs = len(self.backlog.ids)
        try:
            artifacts = "" if self.server else artifact_folder(self.folder)
            self.experiment = self.experiment or Experiment(artifacts)
            while self.earlier:
                self._send(self.experiment, self.earlier[0], is_last=True)
                self._keep(self.earlier.pop(0))
            self._send(self.experiment, self.backlog, is_last)
        except Exception as error:  # Whatever MLflow's trouble, the training goes on.
            self._warn("server", error)
            for backlog in [*self.earlier, self.backlog]:
                self._keep(backlog)
            return False
        if is_last or len(self.backlog.ids) > runs:  # If this machine is lost, the runs get closed.
            self._keep(self.backlog)
        return True

    def _send(self, experiment: Experiment, backlog: Backlog, is_last: bool) -> None:
        actions, waiting = Actions(experiment, backlog, self.folder), backlog.waiting
        backlog.store = self.server
        if is_last:
            waiting.extend(backlog.refused)
            backlog.refused = []
        while waiting:
            leading = takewhile(lambda message: message["action"] == "metrics", waiting)
            batch = list(islice(leading, _MOST_IN_BATCH)) or [waiting[0]]
            is_file = batch[0]["action"] in _OF_FILES
            # After one refusal the other files wait too, since each might take a long timeout.
            error = None if is_file and backlog.refused else _attempt(experiment, actions, batch)
            if error:
                self._warn("files" if is_file else "message", error)
            if is_file and (error or backlog.refused):
                backlog.refused += batch
            for _ in batch:
                waiting.popleft()
        for run in list(backlog.open) if is_last else ():
            with suppress(Exception):  # It may have been deleted since.
                actions.end(run, "KILLED")
            experiment.ping()
            backlog.open.discard(run)

    def _keep(self, backlog: Backlog) -> None:
        with suppress(OSError):  # The command itself reports a folder that cannot be written.
            backlog.keep_in(self.folder)

    def _warn(self, kind: str, error: Exception) -> None:
        sys.stderr.write(f"{error!r}\n")
        if kind not in self.warned:
            self.warned.add(kind)
            cause = without_credentials(str(error)).partition("\n")[0][:160]
            logging.getLogger("dlvpm_dist").warning(_WARNINGS[kind], cause)


def _attempt(experiment: Experiment, actions: Actions, batch: list[Message]) -> Exception | None:
    """Try twice, and give the error if the store refuses. Raise if it does not answer at all."""
    details, refusal = dict(batch[0]), None
    action = details.pop("action")
    for _ in range(2):
        try:
            actions.metrics(batch) if action == "metrics" else getattr(actions, action)(**details)
        except Exception as error:
            experiment.ping()
            refusal = error
        else:
            return None
    return refusal


def _receive(inbox: SimpleQueue[Message], closed: threading.Event) -> None:
    for line in sys.stdin:
        if line.endswith("\n"):
            inbox.put(json.loads(line))
    closed.set()


def main(folder: str, server: str, verbose: str) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):  # It ends when its input does.
        signal.signal(number, signal.SIG_IGN)
    logging.getLogger("dlvpm_dist").addHandler(logging.StreamHandler(sys.stderr))
    inbox: SimpleQueue[Message] = SimpleQueue()
    closed = threading.Event()
    threading.Thread(target=_receive, args=(inbox, closed), daemon=True).start()
    writer, is_last = Writer(folder, server), False
    while not is_last:
        is_last = closed.is_set()
        while not inbox.empty():
            writer.backlog.waiting.append(inbox.get())
        with redirect_stderr(messages := io.StringIO()), redirect_stdout(messages):
            has_answered = writer.write(is_last)
        if verbose:
            sys.stderr.write(without_credentials(messages.getvalue()))
        closed.wait(_SECONDS_BETWEEN_WRITES if has_answered else _SECONDS_BEFORE_RETRY)
    if writer.experiment and writer.backlog.ids and server.startswith("http"):
        sys.stdout.write(scores_page(server, writer.experiment.id))


if __name__ == "__main__":
    main(*sys.argv[1:])
