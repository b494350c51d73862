"""Messages from Ray workers to the process that started them.

`ray.train.report` is a barrier for all ranks and reaches only Train's controller, so each
epoch's record for the progress bar and MLflow takes this way instead.
"""

import logging
import threading
import time
import traceback
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, Self

import ray
from ray import cloudpickle

# Each exchange takes a core from training for some milliseconds.
_POLL_SECONDS = 0.5

log = logging.getLogger(__name__)


class Mailbox:
    def __init__(self, on_record: Callable[[Any], None]) -> None:
        self.on_record = on_record

        class Inbox:  # Local, so that its process need not import this package.
            def __init__(self) -> None:
                self.waiting: list[bytes] = []

            def add(self, message: bytes) -> None:
                self.waiting.append(message)

            def take(self) -> list[bytes]:
                taken, self.waiting = self.waiting, []
                return taken

        # On this node it cannot be lost with a spot instance.
        here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
        self.inbox = ray.remote(num_cpus=0, label_selector=here)(Inbox).remote()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        ray.kill(self.inbox)

    def sender(self) -> Sender:
        return Sender(self.inbox)

    def outcome_of(self, launch: Callable[[], Any]) -> Any:
        """Run `launch` in a thread, and deliver records until it ends or a worker fails.

        Returns the first outcome that was sent, else what `launch` returned. This thread stays
        free for Ctrl-C.
        """
        ended: Future[Any] = Future()
        thread = threading.Thread(target=_resolve, args=(ended, launch), daemon=True)
        thread.start()
        outcomes: list[Any] = []
        while True:
            finished = ended.done()
            for message in ray.get(self.inbox.take.remote()):
                kind, content = cloudpickle.loads(message)
                if kind == "records":
                    for record in content:
                        self.on_record(record)
                elif kind == "message" and not outcomes:
                    log.log(content[0], "%s", content[1])
                elif kind == "outcome":
                    outcomes.append(content)
            # After one worker's error the others may wait for it for ever.
            if outcomes and (finished or isinstance(outcomes[0], BaseException)):
                return outcomes[0]
            if finished:
                return ended.result()
            thread.join(_POLL_SECONDS)


def _resolve(future: Future[Any], function: Callable[[], Any]) -> None:
    try:
        future.set_result(function())
    except BaseException as error:
        future.set_exception(error)


class Sender:
    """The workers' end. Sending raises once the mailbox is closed, which ends their training."""

    def __init__(self, inbox: Any) -> None:
        self.inbox, self._receipt = inbox, None
        self._unsent: list[Any] = []
        self._sent_at = -_POLL_SECONDS

    def has_reader(self) -> bool:
        try:
            ray.get(self.inbox.add.remote(cloudpickle.dumps(("greeting", None))))
        except ray.exceptions.RayActorError:
            return False
        return True

    def say(self, level: int, text: str) -> None:
        with suppress(ray.exceptions.RayActorError):
            ray.get(self.inbox.add.remote(cloudpickle.dumps(("message", (level, text)))))

    def forward_warnings(self) -> None:
        """Have this process's warnings shown by the driver."""
        handler = logging.Handler(logging.WARNING)
        handler.emit = lambda record: self.say(record.levelno, record.getMessage())  # type: ignore[method-assign]
        logging.getLogger("dlvpm_dist").addHandler(handler)

    def record(self, record: Any) -> None:
        self._unsent.append(record)
        if time.monotonic() - self._sent_at >= _POLL_SECONDS:
            self._send_records()

    def _send_records(self) -> None:
        if self._receipt is not None:
            ray.get(self._receipt)
        self._receipt = self.inbox.add.remote(cloudpickle.dumps(("records", self._unsent)))
        self._unsent, self._sent_at = [], time.monotonic()

    def outcome(self, outcome: Any) -> None:
        self._send_records()
        if isinstance(outcome, BaseException):
            outcome.add_note("On a worker:\n" + "".join(traceback.format_tb(outcome.__traceback__)))
        ray.get(self.inbox.add.remote(cloudpickle.dumps(("outcome", outcome))))
